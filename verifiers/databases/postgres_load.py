"""How much of a processor the server gives a query just now.

PostgreSQL times a query by the clock, and tells no ordinary role its processor time. But a query that reads the clock
over and over sees a gap wherever it had to wait, on any server and with nothing to calibrate.
"""

import psycopg

# The hash makes each step last some 20 µs, which keeps the rows few. The whole spans several of a container's 100 ms
# quota periods.
_SHARE = """
    WITH RECURSIVE step(at, gap, filler) AS (
        SELECT clock_timestamp(), interval '0', ''
        UNION ALL
        SELECT reading, reading - at, md5(repeat(at::text, 300))
        FROM (SELECT at, clock_timestamp() AS reading FROM step) AS later
        WHERE at < statement_timestamp() + interval '300 ms'
    )
    SELECT sum(extract(epoch FROM gap)) FILTER (WHERE gap < interval '1 ms')::float8
        / extract(epoch FROM max(at) - statement_timestamp())::float8
    FROM step
"""


def processor_share(connection: psycopg.Connection) -> float:
    """From 0 to 1."""
    [(share,)] = connection.execute(_SHARE).fetchall()
    return share
