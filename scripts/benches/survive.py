"""Puts a portal on loopback through trouble while one user works, and says what that user saw.

Its arguments are the portal's address, process id and data folder, the mail server's port, and the troubles.
"""

import asyncio
import itertools
import os
import re
import resource
import sys
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from aiohttp import ClientError, ClientSession, ClientTimeout, CookieJar, TCPConnector

URL, PID, DATA, SMTP_PORT, *TROUBLES = sys.argv[1:]
BEARER = {"Authorization": f"Bearer {os.environ['GPUPORT_TOKEN']}"}
PORT, PASSWORD = int(URL.rsplit(":", 1)[1]), "Velvet-otter-compass-7"
JOB = {"command": "echo done", "time_limit": "1m"}
acknowledged: list[int] = []
numbers = itertools.count()


def visitor(address: str = "127.0.0.1") -> ClientSession:
    connector = TCPConnector(limit=0, local_addr=(address, 0))
    return ClientSession(URL, connector=connector, cookie_jar=CookieJar(unsafe=True), timeout=ClientTimeout())


def stranger() -> ClientSession:
    number = next(numbers)
    return visitor(f"127.9.{number // 250 % 250}.{number % 250 + 1}")


async def api(session: ClientSession, path: str, body: object = None) -> Any:
    method = "GET" if body is None else "POST"
    async with session.request(method, f"/api/v1{path}", json=body, headers=BEARER, raise_for_status=True) as reply:
        return await reply.json()


async def send(session: ClientSession, page: str, **fields: str) -> int:
    async with session.get(page) as reply:
        hidden = dict(re.findall(r'name="(csrf|token)" value="([^"]+)"', await reply.text()))
    async with session.post(page.split("?")[0], data=hidden | fields, allow_redirects=False) as reply:
        return int(reply.status)


async def member() -> ClientSession:
    session, name = stranger(), f"invented{next(numbers)}"
    await api(session, "/users", {"username": name, "name": name, "email": f"{name}@example.org", "project": "starter"})
    await send(session, (await api(session, f"/users/{name}/reset-link", {}))["link"][len(URL) :], password=PASSWORD)
    assert await send(session, "/login", username=name, password=PASSWORD) == 303
    return session


def memory() -> int:
    return int(Path(f"/proc/{PID}/status").read_text().split("VmRSS:")[1].split()[0]) >> 10


async def repeat(seconds: float, workers: int, step: Callable[[], Awaitable[object]]) -> Counter[object]:
    outcomes, end = Counter[object](), time.monotonic() + seconds

    async def work() -> None:
        while time.monotonic() < end:
            outcomes[await step()] += 1

    await asyncio.gather(*(work() for _ in range(workers)))
    return outcomes


async def until_a_job_runs(session: ClientSession) -> float:
    began = time.monotonic()
    while time.monotonic() < began + 120:
        with suppress(ClientError):
            job = (await api(session, "/jobs", JOB))["id"]
            while not (state := await api(session, f"/jobs/{job}"))["ended_at"]:
                await asyncio.sleep(0.1)
            if state["state"] == "COMPLETED":
                return time.monotonic() - began
        await asyncio.sleep(0.2)
    raise TimeoutError("it has not recovered")


async def calm(_: ClientSession) -> str:
    await asyncio.sleep(10)
    return "nothing else happens"


async def disk(session: ClientSession) -> str:
    filler = Path(DATA).parent / "filler"
    await (await asyncio.create_subprocess_shell(f"cat /dev/zero > {filler} 2>&-")).wait()
    await asyncio.sleep(30)
    filler.unlink()
    return f"full for 30 s; a job ran {await until_a_job_runs(session):.1f} s after there was room"


async def mail(session: ClientSession) -> str:
    for _ in range(100):
        name = f"invented{next(numbers)}"
        await api(session, "/users", {"username": name, "name": name, "email": f"{name}@example.org"})
    await asyncio.sleep(30)
    waiting, after = 0, "0"
    while after:
        page = await api(session, f"/mail?after={after}")
        waiting, after = waiting + len(page["items"]), page["next"]
    box, began = Path(DATA).parent / "maildir", time.monotonic()
    words = ["-n", "-l", f"127.0.0.1:{SMTP_PORT}", "-c", "aiosmtpd.handlers.Mailbox", str(box)]
    server = await asyncio.create_subprocess_exec("aiosmtpd", *words)
    while (await api(session, "/mail"))["items"] and time.monotonic() < began + 700:
        await asyncio.sleep(0.5)
    server.terminate()
    return f"{len(os.listdir(box / 'new'))} of {waiting} arrived, {time.monotonic() - began:.0f} s after it was back"


async def flood(page: str, fields: Callable[[str], dict[str, str]], addresses: int) -> str:
    sessions = [stranger() for _ in range(addresses)]
    turns = itertools.cycle(sessions)
    answers = await repeat(20, 100, lambda: send(next(turns), page, **fields(f"flood{next(numbers)}")))
    await asyncio.gather(*(session.close() for session in sessions))
    return f"{answers.total() / 20:.0f}/s from {addresses} addresses, answered {dict(answers)}"


async def honest_logins(flooding: Awaitable[str]) -> str:
    async def log_in() -> int:
        await asyncio.sleep(1)
        async with stranger() as session:
            return await send(session, "/login", username="invented1", password=PASSWORD)

    said, answers = await asyncio.gather(flooding, repeat(19, 1, log_in))
    return f"{said}; {answers[303]} of {answers.total()} honest logins got in"


async def logins(_: ClientSession) -> str:
    return await honest_logins(flood("/login", lambda name: {"username": name, "password": name}, 50))


async def registrations(_: ClientSession) -> str:
    def fields(name: str) -> dict[str, str]:
        names = dict.fromkeys(["username", "name", "affiliation", "purpose"], name)
        return names | {"email": f"{name}@example.org", "password": PASSWORD}

    return await honest_logins(flood("/register", fields, 50))


async def slow(_: ClientSession) -> str:
    async def dawdle(start: bytes) -> float:
        began, (reader, writer) = time.monotonic(), await asyncio.open_connection("127.0.0.1", PORT)
        writer.write(start)
        with suppress(ConnectionError):
            await reader.read()
        writer.close()
        return time.monotonic() - began

    head, body = b"GET / HTTP/1.1\r\nHost: x\r\nA", b"POST /login HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\na"
    times = await asyncio.gather(*(dawdle(start) for start in [head] * 4000 + [body] * 1000))
    return f"4,000 half heads were closed in {max(times[:4000]):.0f} s, 1,000 half bodies in {max(times[4000:]):.0f} s"


async def oversized(_: ClientSession) -> str:
    paths, sent = itertools.cycle(["/login", "/register", "/api/v1/jobs", "/api/v1/chains", "/api/v1/users"]), [0]

    async def push() -> None:
        _, writer = await asyncio.open_connection("127.0.0.1", PORT)
        headers = f"Host: x\r\nAuthorization: {BEARER['Authorization']}\r\nContent-Type: application/json"
        writer.write(f"POST {next(paths)} HTTP/1.1\r\n{headers}\r\nContent-Length: {10 << 30}\r\n\r\n".encode())
        with suppress(ConnectionError):
            for megabytes in range(10 << 10):
                sent[0] = max(sent[0], megabytes)
                writer.write(bytes(1 << 20))
                await writer.drain()
        writer.close()

    return f"{(await repeat(15, 20, push)).total()} bodies of 10 GiB, each cut off within {sent[0] + 1} MiB"


async def viewers(_: ClientSession) -> str:
    sessions, counts = [await member() for _ in range(40)], list[int]()

    async def watch(session: ClientSession, page: str) -> None:
        events = 0
        with suppress(TimeoutError):
            async with asyncio.timeout(60), session.get(f"/live/{page}", raise_for_status=True) as reply:
                async for piece in reply.content.iter_any():
                    events += piece.count(b"\n\n")
        counts.append(events)

    pages = itertools.cycle(["queue", "cluster", "home", "jobs"])
    await asyncio.gather(*(watch(session, next(pages)) for session in sessions for _ in range(50)))
    await asyncio.gather(*(session.close() for session in sessions))
    return f"{len(counts)} for a minute, with {min(counts)} to {max(counts)} events each"


async def mixed(session: ClientSession) -> str:
    pages = ["/", "/jobs", "/jobs/new", "/queue", "/cluster", "/usage", "/files", "/projects/starter", "/usage.csv"]
    turns, sizes = itertools.cycle([*pages, "/live/queue", "upload", "job"]), list[int]()

    async def step() -> int:
        await asyncio.sleep(0.05)
        if (page := next(turns)) == "job":
            acknowledged.append((await api(session, "/jobs", JOB | {"command": "true"}))["id"])
            page = f"/api/v1/jobs/{acknowledged[-1]}"
        method, path = ("PUT", "/api/v1/files/home/x") if page == "upload" else ("GET", page)
        async with session.request(method, path, headers=BEARER, data=b"x" * 99_999 * (method == "PUT")) as reply:
            await (reply.content.readany() if page.startswith("/live") else reply.read())
            return int(reply.status)

    answers = Counter[object]()
    for _ in range(int(os.environ.get("MINUTES", "20"))):
        answers += await repeat(60, 8, step)
        sizes.append(memory())
    return f"answered {dict(answers)}; MiB after each minute: {sizes}"


async def observe(session: ClientSession, trouble: Callable[[ClientSession], Awaitable[str]]) -> None:
    task, times, failures, peak = asyncio.ensure_future(trouble(session)), list[float](), 0, 0
    while not task.done():
        began = time.monotonic()
        try:
            if len(times) % 5:
                async with session.get("/", raise_for_status=True) as reply:
                    await reply.read()
            else:
                acknowledged.append((await api(session, "/jobs", JOB))["id"])
        except ClientError:
            failures += 1
        times.append(1000 * (time.monotonic() - began))
        peak = max(peak, memory())
        await asyncio.sleep(0.1)
    times.sort()
    seen = f"median {times[len(times) // 2]:.0f} ms, 99% {times[len(times) * 99 // 100]:.0f} ms, {failures} failed"
    print(f"  {trouble.__name__}: {task.result()}\n    the user: {seen}; the server: {peak} MiB at most", flush=True)


async def main() -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    async with await member() as session:
        for trouble in [calm, disk, mail, logins, registrations, slow, oversized, viewers, mixed]:
            if not TROUBLES or trouble.__name__ in TROUBLES:
                await observe(session, trouble)
        await until_a_job_runs(session)
        await asyncio.sleep(2)
        async with session.get("/api/v1/jobs.json?everyone=true", headers=BEARER, raise_for_status=True) as reply:
            states = {job["id"]: job["state"] for job in (await reply.json())["rows"]}
        print(f"  the acknowledged jobs: {dict(Counter(states.get(job, 'LOST') for job in acknowledged))}")


asyncio.run(main())
