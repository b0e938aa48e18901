import os
import subprocess

import pytest
from programs import need
from workspace_tools.support import agent, put, results, use

from retinue import ConfigError, RetinueError, Team
from retinue.testing import ScriptedModel, call
from retinue.tools.workspace import Workspace


def read(path, **more):
    return call("read_file", path=path, **more)


def write(path, content):
    return call("write_file", path=path, content=content)


def edit(path, old, new, **more):
    return call("edit_file", path=path, old=old, new=new, **more)


def test_the_calls_of_one_reply_change_the_workspace_in_order(root):
    steps = [edit("a/b.txt", str(number), str(number + 1)) for number in range(9)]
    assert use(root, [write("a/b.txt", "0"), *steps, read("a/b.txt")])[-1] == "9"
    assert os.listdir(root / "a") == ["b.txt"]


@pytest.mark.parametrize("path", ["../secret", "a/../../secret", "link", "up/secret", "{outside}", "../project2/x"])
def test_no_tool_leaves_the_workspace(root, path):
    put(root.parent, {"secret": "hidden text", "project2/x": "hidden text"})
    (root / "link").symlink_to(root.parent / "secret")
    (root / "up").symlink_to("..")
    path = path.format(outside=root.parent / "secret")
    calls = [read(path), write(path, "x"), edit(path, "hidden", "x"), call("list_files", path=path)]
    *refusals, found = use(root, *calls, call("search", pattern="text", path=path), call("search", pattern="text"))
    assert all("outside the workspace" in refusal for refusal in refusals)
    assert found == "No matches."
    assert (root.parent / "secret").read_text() == "hidden text"


def test_a_dangling_link_cannot_create_a_file_outside(root):
    (root / "link").symlink_to("../new")
    assert "outside" in use(root, write("link", "x"))[0]
    assert not (root.parent / "new").exists()


def test_a_link_inside_the_workspace_is_written_through(root):
    put(root, {"real": "a"})
    (root / "link").symlink_to("real")
    use(root, read(str(root / "link")), write("link", "b"))
    assert (root / "link").is_symlink() and (root / "real").read_text() == "b"


def test_the_journal_the_env_file_and_git_are_protected(root):
    put(root, {".retinue/runs.db": "journal", ".env": "KEY=journal", ".git/config": "[core]"})
    calls = read(".retinue/runs.db"), write(".retinue/x", ""), read(".env"), write(".git/hooks/pre-commit", "")
    *private, git, found = use(root, *calls, call("search", pattern="journal"))
    assert all("is private" in refusal for refusal in private) and "belongs to git" in git and found == "No matches."
    assert use(Workspace(root, hidden=[]), read(".env")) == ["KEY=journal"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_change_keeps_the_encoding_the_line_ends_and_the_mode(root, encoding, newline):
    def saved(text):
        return text.replace("\n", newline).encode(encoding)

    put(root, {"a": saved("café\none\n"), "b": saved("café\none\n")})
    (root / "a").chmod(0o751)
    seen = use(root, [read("a"), read("b")], [edit("a", "é\none", "é\n1\n2"), write("b", "thé\nx\n")])
    assert seen[0] == "café\none\n"
    assert (root / "a").read_bytes() == saved("café\n1\n2\n") and (root / "b").read_bytes() == saved("thé\nx\n")
    assert (root / "a").stat().st_mode & 0o777 == 0o751


def test_shift_jis_is_read_and_an_edit_keeps_the_other_bytes(root):
    name = b"\xfb\xfc"  # Windows' spelling of a sign that Python spells another way
    put(root, {"a": name + "橋さんに請求書を送ってください。\n".encode("cp932")})
    seen = use(root, read("a"), edit("a", "請求書", "見積書"))
    assert seen[0] == "髙橋さんに請求書を送ってください。\n"
    assert (root / "a").read_bytes() == name + "橋さんに見積書を送ってください。\n".encode("cp932")


def test_one_japanese_comment_in_a_long_program_is_read(root):
    program = "total = total + price\n" * 500 + "# 税込みの価格を返す\n"
    put(root, {"a": program.encode("shift_jis")})
    assert use(root, read("a")) == [program]


def test_a_coloured_log_is_text(root):
    put(root, {"a": b"\x1b[31mfailed\x1b[0m\n"})
    assert use(root, read("a")) == ["\x1b[31mfailed\x1b[0m\n"]


def test_matches_that_overlap_are_ambiguous_and_a_crlf_is_one_line_end(root):
    put(root, {"a": b"}\r\n}\r\n}\r\nend\r\n"})
    seen = use(root, read("a"), edit("a", "}\n}", "]"), edit("a", "\nend", "\nfin"))
    assert "occurs 2 times (lines 1, 2)" in seen[1]
    assert (root / "a").read_bytes() == b"}\r\n}\r\n}\r\nfin\r\n"


def test_a_file_that_is_marked_read_only_is_not_changed(root):
    put(root, {"a": "one"})
    (root / "a").chmod(0o444)
    seen = use(root, read("a"), edit("a", "one", "two"), write("a", "two"))
    assert all("marked read-only" in refusal for refusal in seen[1:]) and (root / "a").read_text() == "one"


def test_an_edit_leaves_mixed_line_ends_and_unknown_bytes_alone(root):
    put(root, {"a": b"\x81 \x8d one\r\ntwo\nthree\r\n"})
    refusal = use(root, read("a"), edit("a", "two", "2"), edit("a", "2", "\u4e8c"))[-1]
    assert "encoding" in refusal and (root / "a").read_bytes() == b"\x81 \x8d one\r\n2\nthree\r\n"


def test_a_reader_of_the_old_file_never_sees_half_of_the_new(root):
    put(root, {"a": "old"})
    with open(root / "a") as file:
        use(root, read("a"), write("a", "new"))
        assert file.read() == "old"


def test_a_file_must_be_read_and_unchanged_since(root):
    def meddle(request):
        put(root, {"a": "the user's"})
        return write("a", "x")

    put(root, {"a": "one"})
    unread, unread_too, _, stale = use(root, write("a", "x"), edit("a", "one", "x"), read("a"), meddle)
    assert "Call read_file" in unread and "Call read_file" in unread_too and "has changed since" in stale
    assert (root / "a").read_text() == "the user's"


def test_what_another_agent_read_does_not_count(root):
    put(root, {"a": "one"})
    hand = agent(write("a", "x"))
    model = ScriptedModel(read("a"), call("ask_hand", task="go"), "done")
    Team(name="lead", members=[hand], tools=hand.tools, model=model).run("go", dependencies={"workspace": root})
    assert "Call read_file" in results(hand)[0]


def test_an_edit_that_does_not_fit_says_how_to_mend_it(root):
    put(root, {"a": "x = 1\n" + "# filler\n" * 100 + "x = 1\n    return total\n"})
    calls = edit("a", "x = 1", "y"), edit("a", "return  total", "y"), edit("b/a", "x", "y"), edit("a", "", "y")
    _, twice, absent, no_file, empty, done = use(root, read("a"), *calls, edit("a", "x =", r"\1 =", replace_all=True))
    assert "2 times" in twice and "1, 102" in twice
    assert ":\n    return total\n" in absent and "Did you mean a?" in no_file and "empty" in empty
    assert "2 places" in done and (root / "a").read_text().count(r"\1 = 1") == 2


def test_big_and_binary_files_are_clipped_and_say_so(root):
    put(root, {"long": "".join(f"line {n}\n" for n in range(1, 9001)), "wide": "x" * 10**5, "image": b"\x89PNG\0\0\1"})
    first, last, wide, image, _ = use(
        root, read("long"), read("long", start_line=9000), read("wide"), read("image"), write("image", "")
    )
    following = int(first.rpartition("start_line=")[2].rstrip(".]"))
    assert f"line {following - 1}\n\n[clipped" in first and last == "line 9000\n"
    assert "clipped: 70,000 more" in wide and "binary file of 7 bytes" in image
    assert (root / "image").stat().st_size == 7


def test_odd_paths_go_back_to_the_model(root):
    put(root, {"folder/a": "a"})
    os.mkfifo(root / "pipe")
    (root / "loop").symlink_to("loop")
    paths = ["folder", "", "pipe", "loop", "a\0b", "x" * 300, "folder/a/b"]
    member = agent(*map(read, paths), *(write(path, "x") for path in paths))
    member.run("go", dependencies={"workspace": root})
    assert [message.is_error for message in member.model.requests[-1].messages if message.role == "tool"] == [True] * 14


def test_listing_and_search_leave_out_what_git_ignores(root):
    put(root, {".gitignore": "*.log\nbuild/\n!\n", "src/.gitignore": "!keep.log", "src/keep.log": "Word"})
    put(root, {"a.log": "word", "build/x": "word", "node_modules/x": "word", "src/a.py": "\nf(word)\n"})
    listed, globbed, inside, found, literal = use(
        root,
        call("list_files"),
        call("list_files", path="**/*.py"),
        call("list_files", path="build"),
        call("search", pattern="wor."),
        call("search", pattern="f(", path="src"),
    )
    assert listed.split() == [".gitignore", "src/.gitignore", "src/a.py", "src/keep.log"]
    assert (globbed, inside) == ("src/a.py", "build/x")
    assert found == "src/a.py:2: f(word)\nsrc/keep.log:1: Word" and literal == "src/a.py:2: f(word)"


def test_long_listings_and_searches_say_that_they_are_clipped(root):
    put(root, {f"many/{number}": "word" for number in range(250)})
    listed, found = use(root, call("list_files"), call("search", pattern="word"))
    assert listed.endswith("[clipped: 50 more files, in many/ (50)]") and "clipped at 100 matches" in found


def test_a_pattern_that_would_never_end_is_stopped(root, monkeypatch):
    monkeypatch.setattr("retinue.tools.workspace.reading.SEARCH_SECONDS", 0.1)
    put(root, {"a": "a" * 60 + "!"})
    assert "stopped after" in use(root, call("search", pattern="(a|aa)+$"))[0]


def test_the_default_workspace_is_the_current_folder_unless_that_is_home(root, monkeypatch):
    monkeypatch.chdir(root)
    agent(write("a", "x")).run("go")
    assert (root / "a").read_text() == "x"
    monkeypatch.setenv("HOME", str(root))
    with pytest.raises(RetinueError, match="holds your home files"):
        agent().run("go")


def test_a_wrong_workspace_is_named(root):
    with pytest.raises(RetinueError, match="nowhere is not a folder"):
        use(root / "nowhere")
    with pytest.raises(ConfigError, match="network must be True or False"):
        Workspace(root, network="no")


def test_read_only_binds_everything_beneath(root):
    hand = agent(write("a", "x"))
    Team(name="lead", members=[hand], read_only=True, model=ScriptedModel(call("ask_hand", task="go"), "done")).run(
        "go", dependencies={"workspace": root}
    )
    assert os.listdir(root) == []
    assert {"write_file", "edit_file"}.isdisjoint(spec.name for spec in hand.model.requests[0].tools)


def test_a_file_is_not_overwritten_in_the_reply_that_first_reads_it(root):
    put(root, {"a": "the user's"})
    assert "had not yet seen" in use(root, [read("a"), write("a", "a guess")])[1]
    assert (root / "a").read_text() == "the user's"
    use(root, read("a"), [read("a"), write("a", "informed")])
    assert (root / "a").read_text() == "informed"


def test_a_members_own_workspace_is_used(root, monkeypatch):
    monkeypatch.chdir(root.parent)
    monkeypatch.setenv("HOME", str(root.parent))
    hand = agent(write("a", "x"), call("diff"), dependencies={"workspace": root})
    Team(name="lead", members=[hand], model=ScriptedModel(call("ask_hand", task="go"), "done")).run("go")
    assert "+++ b/a" in results(hand)[1] and (root / "a").exists()


@pytest.mark.parametrize("path", ["api/.env", ".env.local", "api/.ENV.Production", "api/.env.link.local"])
def test_env_files_are_private_at_any_depth_and_their_examples_are_not(root, path):
    put(root, {"api/.env": "KEY=1", ".env.local": "KEY=2", "api/.ENV.Production": "KEY=3", "api/.env.example": "KEY="})
    (root / "api/.env.link.local").symlink_to(".env.example")
    refusal, listed, found = use(root, read(path), call("list_files"), call("search", pattern="KEY"))
    assert "is private" in refusal and (listed, found) == ("api/.env.example", "api/.env.example:1: KEY=")


@pytest.mark.parametrize("hidden", ["*.pem", "keys", "keys/", "a/keys/*", "./a/keys", "/a/keys/k.pem", "{root}/a/keys"])
def test_hidden_takes_paths_and_patterns(root, hidden):
    put(root, {"a/keys/k.pem": "secret", "a/open": "text"})
    workspace = Workspace(root, hidden=[hidden.format(root=root)])
    refusal, listed = use(workspace, read("a/keys/k.pem"), call("list_files"))
    assert "is private" in refusal and listed == "a/open"


@pytest.mark.parametrize(
    ("glob", "listed"),
    [
        ("**/*.{py,md}", "a.md\nsrc/b.py"),
        ("{src,app}/**/*.py", "src/b.py"),
        ("app/[id]/*.tsx", "app/[id]/page.tsx"),
        ("build/*.js", "build/out.js"),
        ("*.js", "No files."),
    ],
)
def test_a_glob_may_have_braces_and_may_start_in_any_folder(root, glob, listed):
    put(root, {"a.md": "", "src/b.py": "", "app/[id]/page.tsx": "", "build/out.js": "", ".gitignore": "build/"})
    assert use(root, call("list_files", path=glob)) == [listed]


def test_a_broken_link_is_not_suggested_in_its_own_place(root):
    (root / "link").symlink_to("gone")
    assert use(root, read("link")) == ["link is a link to a file that does not exist."]


@pytest.mark.parametrize(
    "rules",
    [
        "*\n!*/\n!*.py",
        "data/**\n!data/keep",
        "data/**\n!data/**/\n!keep",
        "data/*\n!data/raw/",
        "src/**/",
        "lib/\n!src/",
        "*/\n!src/",
        "/*\n!/src",
        "**/raw/**\n/a.py  \n#keep",
        "**\n!a.py\n/\n!",
        "keep/\nsrc/lib\n\\#x\nend\\ ",
    ],
)
def test_what_is_ignored_is_what_git_ignores(root, rules):
    names = (
        "a.py",
        "#x",
        "end ",
        "#keep",
        "data/keep",
        "data/x",
        "data/raw/keep",
        "data/raw/y",
        "src/a.py",
        "src/lib/b.py",
    )
    put(root, {**dict.fromkeys(names, ""), ".gitignore": rules})
    git = [need("git"), "-C", root]
    subprocess.run([*git, "init", "-q"], check=True)
    kept = subprocess.check_output([*git, "ls-files", "--others", "--exclude-per-directory=.gitignore"], text=True)
    assert use(root, call("list_files"))[0].splitlines() == sorted(kept.splitlines())


def test_each_double_star_in_a_glob_may_stand_for_no_folder(root):
    found = ["app/src/a.py", "app/src/deep/b.py", "src/c.py", "src/deep/d.py"]
    put(root, dict.fromkeys([*found, "app/e.py"], ""))
    assert use(root, call("list_files", path="**/src/**/*.py"))[0].split() == found


@pytest.mark.parametrize("pattern", ["(?au)x", "(?V0)(?V1)x", "(" * 2000], ids=["flags", "versions", "depth"])
def test_any_pattern_that_does_not_compile_is_taken_literally(root, pattern):
    put(root, {"a": pattern})
    assert use(root, call("search", pattern=pattern))[0].startswith("a:1: (")
