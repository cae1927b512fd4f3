"""The process in which a synchronous reward function runs, on the main thread, as it would under TRL."""

import faulthandler
import sys
from multiprocessing.connection import Connection

from .user_code import load_object


def serve(connection: Connection, stack_file: int) -> None:
    name, seconds, sys.path[:] = connection.recv()
    function = load_object(name)
    connection.send("ready")
    while True:
        try:
            call = connection.recv()
        except (EOFError, ConnectionError):
            return
        # This watchdog needs no interpreter lock and no parent, so it ends any hang, and says where that was.
        faulthandler.dump_traceback_later(seconds, exit=True, file=stack_file)
        returned = call.run(function)
        faulthandler.cancel_dump_traceback_later()
        connection.send(returned)


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])), int(sys.argv[2]))
