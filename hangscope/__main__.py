import gc
import sys

INTERRUPTED_STATUS = 130


def main() -> None:
    # Start-up and a large capture both make very many objects, and hardly any garbage.
    gc.set_threshold(200_000)
    try:
        _load_and_run()
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED_STATUS)
    except RuntimeError as error:
        # Python 3.11 wraps an interrupt that comes while a class is being made.
        if not isinstance(error.__cause__, KeyboardInterrupt):
            raise
        sys.exit(INTERRUPTED_STATUS)
    finally:
        gc.freeze()  # or the interpreter's exit walks them all


def _load_and_run() -> None:
    """Import and run the command line, where a Ctrl-C during the slow imports can be caught."""
    import shutil

    # paramiko loads this task runner only for `Match exec`, which ssh itself evaluates for us.
    if shutil.which("ssh"):
        sys.modules["invoke"] = None  # type: ignore[assignment]
    from hangscope.cli.app import run_command_line

    run_command_line()


if __name__ == "__main__":
    main()
