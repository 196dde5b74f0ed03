"""The words, numbers and colours that both pages and mails show."""
