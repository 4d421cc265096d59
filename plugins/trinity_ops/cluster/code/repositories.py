"""A bare copy of a git repository on shared storage. It takes no lock, as each fetch writes refs of its own."""

import json
import os
import re
import secrets
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

from trinity_ops.base.errors import OpsError, Transient
from trinity_ops.base.files import atomic_folder, json_digest
from trinity_ops.base.secrets import mask
from trinity_ops.config.code import Commit
from trinity_ops.config.code_sources import GIT_REF

GIT_SECONDS = 1800
MAX_COMMITS = 5000  # between the ends of a bisection
SUBJECT_LENGTH = 120
NO_PROMPTS = {"GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"}
_NO_SUCH_REF = re.compile(r"couldn't find remote ref|not our ref|unadvertised object")
_REFUSED = re.compile(
    r"Authentication failed|could not read (Username|Password)|Permission denied|not found|"
    r"does not appear to be a git repository|dubious ownership|Host key verification failed"
)


class Repository:
    def __init__(self, url: str, cache: Path) -> None:
        if not shutil.which("git"):
            raise OpsError(f"Code under test needs git on the Ray node {os.uname().nodename}.")
        self.url, self.path = url, cache / "git" / f"{json_digest(url)[:16]}.git"
        if not self.path.is_dir():
            with atomic_folder(self.path) as made:
                subprocess.run(["git", "init", "--quiet", "--bare", made], check=True)
                with suppress(OSError):  # another run was quicker
                    made.rename(self.path)

    def resolve(self, ref: str) -> str:
        """Return the commit that `ref` stands for now. It is kept, even if its branch is rewritten."""
        if not (parts := GIT_REF.fullmatch(ref)):
            raise OpsError(f"{ref!r:.80} is not a branch, a tag or a commit.")
        name, private = parts["name"], f"refs/fetching/{secrets.token_hex(8)}"
        is_hexadecimal = bool(re.fullmatch(r"[0-9a-f]{4,64}", name))
        try:
            if is_hexadecimal and len(name) >= 40 and self._find(f"refs/heads/kept/{name}"):
                start = name
            elif self._fetch(f"{name}:{private}/one"):
                start = f"{private}/one"
            elif is_hexadecimal and self._fetch(f"refs/heads/*:{private}/heads/*", f"refs/tags/*:{private}/tags/*"):
                start = name  # a server resolves no short commit
            else:
                start = ""
            if not (commit := start and self._find(start + parts["steps"])):
                raise OpsError(f"{self.url} has no branch, tag or commit {ref}.")
            self._git("update-ref", f"refs/heads/kept/{commit}", commit)  # it fails if another run is keeping it too
            return commit
        finally:
            fetched = self._git("for-each-ref", "--format=delete %(refname)", private).stdout
            self._git("update-ref", "--stdin", given=fetched)

    def fetch_tags(self) -> None:
        """Add the repository's tags, from which packages such as vLLM take their version."""
        with suppress(Transient):  # another run is fetching them, or the copy must do as it is through an outage
            self._fetch("+refs/tags/*:refs/tags/*")

    def trusting_config(self) -> str:
        """Return the user's git config, and trust in this copy. Shared storage may give it another owner."""
        xdg_home = os.environ.get("XDG_CONFIG_HOME", "~/.config")
        own = (
            [os.environ["GIT_CONFIG_GLOBAL"]]
            if "GIT_CONFIG_GLOBAL" in os.environ
            else [f"{xdg_home}/git/config", "~/.gitconfig"]
        )
        includes = "".join(f"path = {json.dumps(path, ensure_ascii=False)}\n" for path in own)
        return f"[include]\n{includes}[safe]\ndirectory = {json.dumps(str(self.path.resolve()), ensure_ascii=False)}\n"

    def history(self, commit: str, count: int) -> list[Commit]:
        """Return `commit` and its first parents, newest first."""
        return self._log(f"--max-count={count}", commit)

    def between(self, good: str, bad: str) -> list[Commit]:
        """Return `good`, and then each later commit up to `bad`. A merge counts as one commit."""
        if self._git("merge-base", "--is-ancestor", good, bad).returncode:
            raise OpsError(f"The good commit {good[:10]} is not an ancestor of the bad one, {bad[:10]}.")
        later = self._log(f"--max-count={MAX_COMMITS + 1}", f"{good}..{bad}")
        if len(later) > MAX_COMMITS:
            raise OpsError(f"Over {MAX_COMMITS:,} commits lie between the good one and the bad one.")
        return [*self.history(good, 1), *reversed(later)]

    def _log(self, *selection: str) -> list[Commit]:
        listed = self._git("log", "--first-parent", "--no-show-signature", "-z", "--format=%H %s", *selection, "--")
        if listed.returncode:
            raise OpsError(f"Cannot read the history of {self.url}: {listed.stderr.strip()}")
        entries = (entry.partition(" ") for entry in listed.stdout.split("\0") if entry)
        return [Commit(id=commit, subject=mask(subject)[:SUBJECT_LENGTH]) for commit, _, subject in entries]

    def _find(self, revision: str) -> str:
        return self._git("rev-parse", "--quiet", "--verify", f"{revision}^{{commit}}").stdout.strip()

    def _fetch(self, *refspecs: str) -> bool:
        """Return whether the repository has such a ref."""
        quietly = ("--quiet", "--no-tags", "--no-write-fetch-head", "--no-auto-gc", "--update-shallow")
        fetched = self._git("fetch", *quietly, "--", self.url, *refspecs)
        if fetched.returncode and not _NO_SUCH_REF.search(fetched.stderr):
            kind = OpsError if _REFUSED.search(fetched.stderr) else Transient
            said = mask(" ".join(fetched.stderr.split()))[:400]
            raise kind(f"Cannot fetch {self.url} with the git credentials of {os.uname().nodename}: {said}")
        return not fetched.returncode

    def _git(self, *words: str, given: str = "") -> subprocess.CompletedProcess[str]:
        try:
            return subprocess.run(
                ["git", f"--git-dir={self.path}", *words],
                input=given,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                env=os.environ | NO_PROMPTS,
                timeout=GIT_SECONDS,
                start_new_session=True,  # with no terminal, ssh cannot wait for a password either
            )
        except subprocess.TimeoutExpired:
            raise Transient(f"git {words[0]} of {self.url} took over {GIT_SECONDS // 60} minutes.") from None
