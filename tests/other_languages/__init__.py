"""Runs the examples of docs/other-languages.md, with the packages that `.ci/install-generators` has fetched."""
