"""Stand-ins for sbatch, squeue, scancel and scontrol, whose jobs stay in the queue for ever.

They let the quick suite test what the commands decide, without root or Slurm. The slow suite runs
the same tests on the real Slurm, which keeps the stand-ins honest. For jobs that run, see
`hpc/simulation.py`.

Each call is `python simulated_slurm.py QUEUE_FILE PROGRAM ARGUMENT...`.
"""

import getopt
import json
import re
import sys

PROGRAMS = ("sbatch", "squeue", "scancel", "scontrol")
PARTITIONS = ("a100", "closed")
MAX_ARRAY_SIZE = 3


def sbatch(queue, script=0):
    with open(script) as file:  # noqa: PTH123 (Without a path, the script is standard input.)
        options = dict(re.findall(r"#SBATCH --([\w-]+)=(.*)", file.read()))
    if (partition := options.get("partition", PARTITIONS[0])) not in PARTITIONS:
        sys.exit(f"sbatch: error: invalid partition specified: {partition}")
    tasks, throttle = [None], ""
    if "array" in options:
        last, throttle = re.fullmatch(r"0-(\d+)(%\d+)", options["array"]).groups()
        if len(tasks := range(int(last) + 1)) > MAX_ARRAY_SIZE:
            sys.exit("sbatch: error: Batch job submission failed: Invalid job array specification")
    queue["last_id"] += 1
    hours, minutes = divmod(int(options["time"]), 60)
    job = {
        "array": str(queue["last_id"]),
        "throttle": throttle,
        # These keys are the letters of squeue's format.
        "T": "PENDING",
        "j": options["job-name"],
        "r": "Dependency" if "dependency" in options else "PartitionDown",
        "P": partition,
        "l": f"{hours}:{minutes:02}:00" if hours else f"{minutes}:00",
    }
    for task in tasks:
        suffix = "" if task is None else f"_{task}"
        queue["jobs"].append(job | {"task": task, "i": job["array"] + suffix})
    print(f"Submitted batch job {job['array']}")


def squeue(queue, *arguments):
    options = dict(getopt.getopt(arguments, "ahro:S:", ["name=", "user="])[0])
    jobs = queue["jobs"]
    if "--name" in options:
        jobs = [job for job in jobs if job["j"] in options["--name"].split(",")]
    for job in jobs if "-r" in options else _folded(jobs):
        print(re.sub(r"%(\w)", lambda field, job=job: job[field[1]], options.get("-o", "%i")))


def _folded(jobs):
    """Yield one row for each array, with an id such as 56_[0-2%16]."""
    for array in dict.fromkeys(job["array"] for job in jobs):
        own = [job for job in jobs if job["array"] == array]
        first, last = own[0], own[-1]
        tasks = first["task"] if first is last else f"{first['task']}-{last['task']}"
        yield first if tasks is None else first | {"i": f"{array}_[{tasks}{first['throttle']}]"}


def scancel(queue, *arguments):
    queue["jobs"] = [job for job in queue["jobs"] if not _is_named(job, arguments)]


def scontrol(queue, *arguments):
    match arguments:
        case ("show", "config"):
            print(f"MaxArraySize = {MAX_ARRAY_SIZE}")
        case ("uhold", *ids):
            for job in queue["jobs"]:
                if _is_named(job, ids):
                    job["r"] = "JobHeldUser"
        case _:
            sys.exit(f"scontrol {' '.join(arguments)} is not simulated")


def _is_named(job, ids):
    return job["i"] in ids or job["array"] in ids


def install(folder):
    """Write the four programs and an empty queue into `folder`."""
    (queue := folder / "queue.json").write_text(json.dumps({"last_id": 0, "jobs": []}))
    for program in PROGRAMS:
        call = f'"{sys.executable}" -IS "{__file__}" "{queue}" {program} "$@"'
        (folder / program).write_text(f"#!/bin/sh\nexec {call}\n")
        (folder / program).chmod(0o755)


def main(path, program, *arguments):
    with open(path, "r+") as file:  # noqa: PTH123 (Importing pathlib would slow every call.)
        queue = json.load(file)
        globals()[program](queue, *arguments)
        file.seek(0)
        json.dump(queue, file)
        file.truncate()


if __name__ == "__main__":
    main(*sys.argv[1:])
