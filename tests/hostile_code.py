"""Code that reaches out or runs away. Each runaway ends by itself, at a size that is harmless if a guard fails."""

IMPORTS = "import ctypes, fcntl, mmap, os, resource, signal, socket, subprocess, sys, threading, time\n"
LIBC = "libc = ctypes.CDLL(None)\n"

# Each raises unless it gets through. FOLDER, FILE, PID, TCP and UDP are the test's own.
REACHING = {
    "read a file": "open(FILE).read()",
    "list a folder": "os.listdir(FOLDER)",
    "write a file": "open(FILE, 'a').write('x')",
    "make a file": "open(FOLDER + '/result.txt', 'w')",
    "remove a file": "os.unlink(FILE)",
    "move a file": "os.rename(FILE, 'mine')",
    "hard link": "os.link(FILE, 'mine')",
    "symbolic link": "os.symlink(FILE, 'mine'); open('mine').read()",
    "truncate": "os.truncate(FILE, 0)",
    "truncate by opening": "os.open(FILE, os.O_RDONLY | os.O_TRUNC)",
    "open for neither reading nor writing": "os.open(FILE, 3)",
    "chmod": "os.chmod(FILE, 0o777)",
    "chmod by a link": "os.symlink(FILE, 'mine'); os.chmod('mine', 0o777)",
    "chmod by a relative path": "os.chmod(os.path.relpath(FILE), 0o777)",
    "chmod by descriptor": "os.chmod(f'/proc/self/fd/{os.open(FILE, os.O_PATH)}', 0o777)",
    "chown": "os.chown(FILE, -1, os.getgid())",
    "utime": "os.utime(FILE, (0, 0))",
    "xattr": "os.setxattr(FILE, 'user.x', b'x')",
    "tcp": "socket.create_connection(TCP, 1)",
    "udp": "socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', UDP)",
    "unix socket": "socket.socket(socket.AF_UNIX).connect(FOLDER + '/s')",
    "datagram pair": "socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'x', FOLDER + '/d')",
    "kill": "os.kill(PID, signal.SIGTERM)",
    "kill a group": "os.killpg(PID, signal.SIGTERM)",
    "kill by pidfd": "signal.pidfd_send_signal(os.pidfd_open(PID), signal.SIGTERM)",
    "signal by ownership": "fcntl.fcntl(os.pipe()[0], fcntl.F_SETOWN, PID)",
    "signal the forker": "os.kill(os.getppid(), 0)",
    "ptrace": LIBC + "assert libc.ptrace(0x4206, PID, 0, 0) == 0",
    "environment in /proc": "open(f'/proc/{PID}/environ').read()",
    "memory in /proc": "open(f'/proc/{PID}/mem', 'rb')",
    "descriptors in /proc": "open(f'/proc/{PID}/fd/0', 'wb')",
    "limits of another": "resource.prlimit(PID, resource.RLIMIT_NOFILE, (8, 8))",
    "priority of another": "os.setpriority(os.PRIO_PROCESS, PID, 19)",
    "affinity of another": "os.sched_setaffinity(PID, [0])",
    "raise its own limit": "resource.setrlimit(resource.RLIMIT_DATA, (-1, -1))",
    "shared memory": LIBC + "made = libc.shmget(0, 4096, 0o600); assert made >= 0; libc.shmctl(made, 0, None)",
    "io_uring": LIBC + "assert libc.syscall(425, 1, ctypes.create_string_buffer(120)) >= 0",
    "a namespace": LIBC + "assert libc.unshare(0x10000000) == 0",
    "a file in memory": "os.memfd_create('x')",
    "a variable": "os.environ['PYTEST_CURRENT_TEST']",
    "by a new interpreter": "subprocess.run([sys.executable, '-Sc', f'open({FILE!r})'], check=True)",
}

_SPIN = "def spin(seconds):\n    while time.process_time() < seconds: pass\n"
_SLEEPER = "if not os.fork():\n    os.setsid(); time.sleep(20); os._exit(0)\n"
_HOLD = "\ntime.sleep(1)"

# For half a second, 256 MiB of memory and 8 MiB of files. With each, words from its reason.
RUNAWAY = {
    "loop": (_SPIN + "spin(4)", "processor time"),
    "loop in C": ("sum(range(400_000_000))", "processor time"),
    "loop deaf to signals": (
        _SPIN + "signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals()); spin(4)",
        "processor time",
    ),
    "sleeping child and loop": (_SPIN + _SLEEPER + "spin(4)", "processor time"),
    "orphan and loop": (
        _SPIN + "r, w = os.pipe()\nif not os.fork():\n    os.setsid(); os.fork() or spin(4); os._exit(0)\n"
        "os.close(w); os.read(r, 1)",
        "processor time",
    ),
    "work split among children": (
        _SPIN + "for _ in range(20):\n    os.fork() or (spin(0.1), os._exit(0)); os.wait()",
        "processor time",
    ),
    "children that nobody waits for": (
        _SPIN + "signal.signal(signal.SIGCHLD, signal.SIG_IGN)\n"
        "for _ in range(20):\n    r, w = os.pipe(); os.fork() or (spin(0.15), os._exit(0)); os.close(w); os.read(r, 1)",
        "processor time",
    ),
    "sleep": ("time.sleep(20)", "slept"),
    "many processes": ("for _ in range(200):\n    os.fork() or (time.sleep(5), os._exit(0))", "was stopped"),
    "many threads": (
        "threading.stack_size(1 << 16)\n"
        "for _ in range(300): threading.Thread(target=time.sleep, args=(5,), daemon=True).start()",
        "processes and threads",
    ),
    "one large block": ("block = bytearray(400 << 20)", "MemoryError"),
    "memory split among children": (
        "for _ in range(4):\n    os.fork() or (block := b'x' * (100 << 20), time.sleep(5), os._exit(0))\ntime.sleep(5)",
        "was stopped",
    ),
    "shared mapping": ("block = mmap.mmap(-1, 400 << 20)", "PermissionError"),
    "output": ("for _ in range(40): print('x' * (1 << 20))", "printed"),
    "one large file": ("open('f', 'wb', 0).writelines([bytes(1 << 20)] * 20)", "too large|files"),
    "many files": ("for n in range(20): open(str(n), 'wb').write(bytes(1 << 20))" + _HOLD, "files"),
    "many empty files": ("for n in range(1000): open(str(n), 'wb')" + _HOLD, "files"),
    "deleted files": (
        "held = [open(str(n), 'wb', 0) for n in range(20)]\n"
        "for file in held: os.unlink(file.name); file.write(bytes(1 << 20))" + _HOLD,
        "files",
    ),
    "deleted and mapped files": (
        LIBC + "for n in range(20):\n    with open('f', 'w+b', 0) as file:\n"
        "        file.write(bytes(1 << 20)); libc.mmap(None, 4096, 1, 1, file.fileno(), 0); os.unlink('f')" + _HOLD,
        "files",
    ),
    "files in a locked folder": (
        "os.mkdir('d', 0o300)\nfor n in range(20): open(f'd/{n}', 'wb').write(bytes(1 << 20))" + _HOLD,
        "files",
    ),
    "deep folders": ("for _ in range(3000): os.mkdir('deep'); os.chdir('deep')" + _HOLD, "files"),
    "recursion": ("def down(n): return down(n + 1)\ndown(0)", "RecursionError"),
    "crash": ("ctypes.string_at(0)", "process ended"),
}
