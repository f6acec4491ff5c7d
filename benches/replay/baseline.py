"""The script that one would write in place of `ringlimit replay`: a deque for each user.

Usage: baseline.py LIMIT WINDOW_SECONDS FILE. Prints the allowed and the denied count.
"""

import csv
import re
import sys
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from datetime import datetime
from operator import itemgetter

ENTRY = re.compile(r"(\S+) \S+ \S+ \[([^]]+)\]")


def csv_requests(lines: Iterable[str]) -> Iterator[tuple[str, int]]:
    rows = csv.reader(lines)
    next(rows)
    for user, time in rows:
        yield user, int(time)


def log_requests(lines: Iterable[str]) -> Iterator[tuple[str, int]]:
    # strptime is slow, so it runs only when the date changes.
    last_date, time = "", 0
    for line in lines:
        if entry := ENTRY.match(line):
            user, date = entry.groups()
            if date != last_date:
                last_date = date
                time = int(datetime.strptime(date, "%d/%b/%Y:%H:%M:%S %z").timestamp())
            yield user, time


def main() -> None:
    limit, window, path = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
    read = csv_requests if path.endswith(".csv") else log_requests
    with open(path, encoding="utf-8", newline="") as lines:
        requests = sorted(read(lines), key=itemgetter(1))

    admitted: defaultdict[str, deque[int]] = defaultdict(deque)
    allowed = 0
    for user, time in requests:
        times = admitted[user]
        while times and times[0] <= time - window:
            times.popleft()
        if len(times) < limit:
            times.append(time)
            allowed += 1
    print(allowed, len(requests) - allowed)


if __name__ == "__main__":
    main()
