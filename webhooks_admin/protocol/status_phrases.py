"""The phrase of each HTTP status, the same on every Python."""

from http import HTTPStatus

# Python 3.13 renamed these four. The API's responses and stored error messages keep the earlier phrases.
PHRASES = {status.value: status.phrase for status in HTTPStatus} | {
    413: "Request Entity Too Large",
    414: "Request-URI Too Long",
    416: "Requested Range Not Satisfiable",
    422: "Unprocessable Entity",
}
