"""Files that scenarios write."""
import textwrap


def write(path, content="", mode=None):
    """Writes bytes, or text without its common indentation. A script becomes executable."""
    if isinstance(content, str):
        content = textwrap.dedent(content).lstrip("\n").encode()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    path.chmod(mode or (0o755 if content.startswith(b"#!") else 0o644))
    return path
