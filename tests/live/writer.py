"""Writes to MySQL at a steady rate, on a thread."""

import random
import threading
import time


class Writer:
    """`statement` makes one from a random generator. They are committed `together` at a time."""

    def __init__(self, mysql, statement, rate, together=1):
        self.count, self.is_stopped = 0, False
        arguments = (mysql.connect().cursor(), statement, rate, together)
        self.thread = threading.Thread(target=self.write, args=arguments)

    def write(self, cursor, statement, rate, together):
        generator, started = random.Random(1), time.monotonic()
        while not self.is_stopped:
            for sql in ["BEGIN", *(statement(generator) for _ in range(together)), "COMMIT"]:
                cursor.execute(sql)
            self.count += together
            time.sleep(max(0, started + self.count / rate - time.monotonic()))
        self.rate = self.count / (time.monotonic() - started)

    def __enter__(self):
        self.thread.start()
        return self

    def __exit__(self, *_):
        was_writing, self.is_stopped = self.thread.is_alive(), True
        self.thread.join()
        assert was_writing
