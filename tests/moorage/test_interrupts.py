import subprocess
import sys

PROGRAM = """
import asyncio, signal
from moorage.cli.interrupts import interrupt_once

async def struck():
    signal.raise_signal(signal.SIGTERM)
    await asyncio.sleep(60)

async def main():
    try:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(struck())
            await asyncio.sleep(60)
    finally:
        signal.raise_signal(signal.SIGINT)
        await asyncio.sleep(0.01)
        print("cleared up")

interrupt_once()
try:
    asyncio.run(main())
except KeyboardInterrupt:
    print("interrupted")
"""


def test_a_signal_inside_a_task_and_a_second_one_leave_the_clearing_up_whole():
    run = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, timeout=50)
    assert (run.stdout, run.stderr) == ("cleared up\ninterrupted\n", "")
