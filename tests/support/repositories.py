"""Builds git repositories with fixed authors and dates."""

import os
import subprocess
from datetime import UTC, datetime, timedelta

from .projects import write_files

START_DATE = datetime(2020, 1, 1, tzinfo=UTC)


class GitRepository:
    """Each commit is dated one day after the previous one."""

    def __init__(self, root, files):
        self.root, self.commit_count = root, 0
        root.mkdir(parents=True)
        self.run_git("init", "-q", "-b", "main")
        self.commit_files("Start the project", files)

    def run_git(self, *arguments, author="Grace Quillfeather"):
        date = (START_DATE + timedelta(days=self.commit_count)).isoformat()
        environment = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
        for role in ("AUTHOR", "COMMITTER"):
            identity = {"NAME": author, "EMAIL": "gquill@example.com", "DATE": date}
            environment |= {f"GIT_{role}_{key}": value for key, value in identity.items()}
        command = ["git", *map(str, arguments)]
        return subprocess.check_output(command, cwd=self.root, env=environment, text=True).strip()

    def commit_files(self, message, files, **options):
        write_files(self.root, files)
        self.run_git("add", "-A")
        self.run_git("commit", "-q", "-m", message, **options)
        self.commit_count += 1
        return self.run_git("rev-parse", "HEAD")

    def append_text(self, message, path, text, **options):
        return self.commit_files(message, {path: (self.root / path).read_text() + text}, **options)
