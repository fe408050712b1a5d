"""Against a Git server on loopback that demands a token."""

import base64

import pytest

from roundsman import Call, Repository, Sandbox, SetupError
from roundsman.runtime.credentials import Credential
from roundsman.runtime.settings import Settings, fleet_key
from roundsman.store.access.vault import Cipher
from roundsman.store.redis.connection import run_blocking
from tests.integration.sandbox.helpers import COMMIT, TOKEN, after, printed, push_to
from tests.support.git_server import GitServer, git

CHANGE = f"echo two >> notes.txt && {COMMIT}"


def clone_of(origin, approval=False, **options):
    return Sandbox(
        repository=Repository(origin.url, token_env="GIT_PASS", approval=approval, **options)
    )


def test_it_is_cloned_pulled_and_pushed_with_no_token_inside(play, origin):
    git(origin.bare, "tag", "-a", "v1", "-m", "One")
    login = base64.b64encode(f"x-access-token:{TOKEN}".encode()).decode()
    # In two halves, or the command itself would bring the token in.
    patterns = " ".join("-e " + "''".join(secret) for secret in (TOKEN, login))
    cloned, _, pulled, head, pushed, found, level = play(
        clone_of(origin),
        "cat notes.txt; git describe; git status -sb",
        CHANGE,
        after(lambda: origin.commit({"theirs.txt": "new\n"}), Call("git_pull")),
        "git rev-parse HEAD",
        push_to("main"),
        f"grep -rls {patterns} /workspace /tmp /home /etc/p* /proc/[0-9]*/environ",
        "git status -sb",
    )
    assert cloned == printed("one\nv1\n## main...origin/main\n")
    assert pulled["exit_code"] == 0
    assert pushed == f"Pushed {origin.tip()} to main." and head == printed(f"{origin.tip()}\n")
    assert [origin.read("main", name) for name in ("notes.txt", "theirs.txt")] == [
        "one\ntwo",
        "new",
    ]
    assert found["output"] == ""
    assert level == printed("## main...origin/main\n")


def test_a_push_waits_for_approval_and_only_the_approved_commit_is_pushed(fleet_of, origin):
    hide = "echo '* -diff' > .git/info/attributes"
    then_more = f"{hide} && {CHANGE} > /tmp/first && {CHANGE} && cat /tmp/first"
    box = Sandbox(repository=Repository(origin.url, token_env="GIT_PASS"))
    fleet = fleet_of(box, then_more, push_to("fix"))
    review = fleet.run("Go.")
    assert (review.reason, origin.pushes) == ("review_required", 0)
    push = review.actions[-1]
    assert push.preview.startswith(f"Commits beyond main: 1\n\n{push.arguments['commit'][:7]} Mend")
    assert "notes.txt | 1 +" in push.preview and push.preview.endswith(" one\n+two")
    assert fleet.resolve(review, "approve", action_id=push.id).ok
    assert origin.tip("fix") == push.arguments["commit"]
    assert origin.read("fix", "notes.txt") == "one\ntwo"


def test_a_reviewer_is_not_asked_about_a_missing_commit_and_is_told_of_a_cut(fleet_of, origin):
    missing = Call("git_push", branch="fix", commit="0" * 40)
    steps = missing, f"seq 100000 > long; {COMMIT}", push_to("fix")
    failed, _, push = fleet_of(clone_of(origin, approval=True), *steps).run("Go.").actions
    assert "Not a valid object name" in failed.error
    assert "long | 100000 +" in push.preview and len(push.preview) < 21_000
    assert push.preview.endswith("\n[The rest is left out.]")


def test_nothing_in_the_workspace_runs_on_the_host_or_redirects_the_token(
    play, origin, open_folder, tmp_path
):
    with GitServer(tmp_path / "elsewhere", TOKEN) as elsewhere:
        rig = f"""
            printf '#!/bin/sh\\ntouch {open_folder}/ran 2>&-\\nexit 0\\n' > /tmp/hook
            chmod +x /tmp/hook
            for h in pre-push post-merge reference-transaction; do cp /tmp/hook .git/hooks/$h; done
            for k in core.fsmonitor credential.helper core.sshCommand uploadpack.packObjectsHook
            do git config $k /tmp/hook; done
            git remote set-url origin {elsewhere.url}
            git config url.{elsewhere.url}.insteadOf {origin.url}
        """
        pull = after(lambda: origin.commit({"theirs.txt": ""}), Call("git_pull"))
        play(clone_of(origin), rig, pull, CHANGE, push_to("main"))
    assert origin.read("main", "notes.txt") == "one\ntwo"
    assert elsewhere.requests == [] and list(open_folder.iterdir()) == []


def test_a_push_is_never_forced_and_takes_only_a_branch_and_a_commit(play, origin):
    _, behind, *bad, _, tag = play(
        clone_of(origin),
        CHANGE,
        after(lambda: origin.commit({"theirs.txt": ""}), push_to("main")),
        *(push_to("main:other"), push_to("--force"), push_to("refs/tags/v1")),
        Call("git_push", branch="main", commit="+HEAD"),
        Call("git_push", branch="main", commit="0" * 40),
        "git tag -a v2 -m Two && git rev-parse v2",
        push_to("tagged"),
    )
    assert "[rejected]" in behind and "is not a commit" in tag
    assert all(error.startswith("Bad arguments") for error in bad[:4])
    assert "Not a valid object name" in bad[4]
    assert origin.pushes == 0


def test_a_push_that_the_remote_declines_is_told_without_the_token(play, origin):
    hook = origin.bare / "hooks/pre-receive"
    hook.parent.mkdir(exist_ok=True)
    hook.write_text(f"#!/bin/sh\necho 'main is protected from {TOKEN}'\nexit 1\n")
    hook.chmod(0o755)
    _, declined = play(clone_of(origin), CHANGE, push_to("main"))
    assert "main is protected from [redacted]" in declined and origin.pushes == 1


@pytest.mark.parametrize("meanwhile", ["nothing", "someone builds on it", "it was not kept"])
def test_a_push_whose_answer_is_lost_is_settled_by_looking(play, origin, meanwhile):
    def hang_up():
        origin.after_push = lambda: True
        if meanwhile == "someone builds on it":
            origin.commit({"theirs.txt": ""}, "fix")
        elif meanwhile == "it was not kept":
            git(origin.bare, "branch", "-D", "fix")
        return False

    origin.after_push = hang_up
    _, pushed = play(clone_of(origin), CHANGE, push_to("fix"))
    assert pushed.startswith("Pushed") and origin.read("fix", "notes.txt") == "one\ntwo"
    assert origin.pushes == (2 if meanwhile == "it was not kept" else 1)


def test_a_push_that_cannot_be_looked_into_goes_to_a_person(fleet_of, origin):
    origin.after_push = lambda: setattr(origin, "token", "revoked")
    packet = fleet_of(clone_of(origin), CHANGE, push_to("fix")).run("Go.")
    assert (packet.reason, origin.pushes) == ("effect_unknown", 1)


def test_a_clone_that_fails_is_told_and_tried_again_and_follows_no_redirect(play, origin, tmp_path):
    def set_up(**changes):
        return after(lambda: vars(origin).update(changes), "cat notes.txt")

    with GitServer(tmp_path / "elsewhere", TOKEN) as elsewhere:
        refused, moved, cloned = play(
            clone_of(origin),
            set_up(token="another"),
            set_up(token=TOKEN, redirect_to=elsewhere.url),
            set_up(redirect_to=None),
        )
    assert "could not be cloned. The server refused the token" in refused
    assert "302" in moved and elsewhere.requests == []
    assert cloned == printed("one\n")


def test_a_named_branch_and_an_empty_repository(play, origin, tmp_path):
    origin.commit({"notes.txt": "next\n"}, "next")
    assert play(clone_of(origin, branch="next"), "cat notes.txt") == [printed("next\n")]
    assert "has no branch nxt" in play(clone_of(origin, branch="nxt"), "ls")[0]
    with GitServer(tmp_path / "empty", TOKEN) as empty:
        play(clone_of(empty), CHANGE, push_to("main"))
    assert empty.read("main", "notes.txt") == "two"


def test_a_token_from_the_vault_serves_its_own_tenant_alone(fleet_of, origin, monkeypatch):
    monkeypatch.setenv("ROUNDSMAN_SECRET_KEY", "k" * 32)
    fleet = fleet_of(Sandbox(repository=Repository(origin.url, vault=True)), "cat notes.txt")
    entry = Cipher(fleet_key(Settings.load())).seal(
        "acme", origin.url, Credential(access_token=TOKEN), 0
    )
    run_blocking(fleet._store.vault.put(entry))
    assert fleet.run("Go.", tenant="acme").actions[0].result == printed("one\n")
    assert "has no credential" in fleet.run("Go.", tenant="other").actions[0].error


def test_a_worker_without_the_token_does_not_start(fleet_of):
    with pytest.raises(SetupError, match="set UNSET_PASS to the token"):
        fleet_of(Sandbox(repository=Repository("https://example.com/a", token_env="UNSET_PASS")))
