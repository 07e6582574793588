"""The API server's refusals."""


class Forbidden(Exception):
    """Admission refused a pod. The text is upstream's."""
