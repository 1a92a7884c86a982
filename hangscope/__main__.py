import gc
import shutil
import sys


def main() -> None:
    # Start-up and a large capture both make very many objects, and hardly any garbage.
    gc.set_threshold(200_000)
    # paramiko loads this task runner only for `Match exec`, which ssh itself evaluates for us.
    if shutil.which("ssh"):
        sys.modules["invoke"] = None  # type: ignore[assignment]
    from hangscope.cli.app import run_command_line

    try:
        run_command_line()
    finally:
        gc.freeze()  # or the interpreter's exit walks them all


if __name__ == "__main__":
    main()
