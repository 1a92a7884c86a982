"""Names the cause of a hang in an MPI or other multi-node job. See docs/python-api.md."""

# The collector imports this package on every node, so the API loads only when it is first used.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from hangscope.api import (
        Attachment,
        Capture,
        Diagnosis,
        Finding,
        HangscopeError,
        attach,
        diagnose,
        load_bundle,
    )
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'hangscope' has no attribute {name!r}")
        import hangscope.api

        return getattr(hangscope.api, name)


__all__ = [
    "Attachment",
    "Capture",
    "Diagnosis",
    "Finding",
    "HangscopeError",
    "attach",
    "diagnose",
    "load_bundle",
]
