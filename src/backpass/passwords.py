"""Keeping the password of a database's address out of everything that is shown or saved."""

import re

# A path object turns :// into :/, and a password may itself hold @, / or a blank.
_BEFORE_HOST = re.compile(r"(\w\w:/+[^:/@\s]*:)(.*)@", re.DOTALL)
_AS_OPTION = re.compile(r"([?&]\w*password=)([^&]*)", re.IGNORECASE)


def passwords_in(address: str) -> list[str]:
    found = (*_BEFORE_HOST.findall(address), *_AS_OPTION.findall(address))
    return [password for _, password in found if password]


def without_passwords(text: str) -> str:
    return _BEFORE_HOST.sub(r"\1***@", _AS_OPTION.sub(r"\1***", text))
