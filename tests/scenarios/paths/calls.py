"""Makes many kinds of call on the files of test_following.py, and prints what each gives."""
import ctypes
import errno
import fcntl
import os
import shutil
import socket
import stat
import subprocess
import sys
import tempfile
import threading

HERE = os.getcwd()
libc = ctypes.CDLL(None, use_errno=True)


def read(path, **options):
    with open(os.open(path, os.O_RDONLY, **options)) as file:
        return file.read()


def put(path, text, flags=os.O_CREAT | os.O_TRUNC, **options):
    fd = os.open(path, os.O_WRONLY | flags, 0o666, **options)
    os.write(fd, text.encode())
    os.close(fd)


def facts(path, **options):
    info = os.stat(path, **options)
    return stat.filemode(info.st_mode), stat.S_ISDIR(info.st_mode) or info.st_size


def listing(path):
    return sorted((each.name, each.is_dir(follow_symlinks=False), each.is_symlink())
                  for each in os.scandir(path))


def is_one_file(path):
    return os.path.samestat(os.stat(path), os.fstat(os.open(path, os.O_RDONLY)))


def through_socket(path):
    with socket.socket(socket.AF_UNIX) as server, socket.socket(socket.AF_UNIX) as client:
        server.bind(path)
        server.listen()
        client.connect(server.getsockname())
        client.send(b"over")
        got = server.accept()[0].recv(4)
        os.unlink(server.getsockname())
        return got, os.path.exists(path)


def through_fifo(path):
    os.mkfifo(path)
    threading.Thread(target=put, args=(path, "over", 0)).start()
    return read(path), os.unlink(path)


def watch(path):
    modified, fd = 2, libc.inotify_init()
    assert libc.inotify_add_watch(fd, path.encode(), modified) > 0
    put(path, "more", os.O_APPEND)
    return len(os.read(fd, 100))


def name_a_nameless_file(path):
    fd = os.open(HERE, os.O_TMPFILE | os.O_WRONLY, 0o640)
    os.write(fd, b"nameless")
    os.link(f"/proc/self/fd/{fd}", path, src_dir_fd=fd, follow_symlinks=True)


def exchange(one, other):
    return libc.renameat2(-100, one.encode(), -100, other.encode(), 2)


def output(*command, **options):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, **options).stdout


os.umask(0o027)
for line in sys.stdin:
    try:
        print(line.strip(), "=>", eval(line.replace("@", HERE)))
    except OSError as error:
        print(line.strip(), "=>", errno.errorcode[error.errno])
del fcntl, shutil, tempfile
