"""Remove the credentials in URIs from text that is printed or stored."""

import re

# A password may contain @ or /, so the match extends to the last @. It may also contain spaces,
# unless it starts like a port, after which a space would be the end of the URI.
_USER_INFO = re.compile(r"(?<=://)(?:[^\s/:\[]*:(?:[^\d\s@][^@\n]*)?\S*|[^\s/]*)@")
_SECRET_NAMES = "passw|pwd|token|secret|sig|key|credential|odbc_connect"
# Links to the MLflow UI have a `viewStateShareKey`, which is not a secret.
_SECRET_QUERY = re.compile(rf"(?i)([?&;](?!viewState)[\w-]*(?:{_SECRET_NAMES})[\w-]*=)[^\s&;'\"]+")


def redact_uris(text: object) -> str:
    return _SECRET_QUERY.sub(r"\1***", _USER_INFO.sub("", str(text)))
