"""The man page, and what each shell completes. Both are made from the help."""

import os
import pty
import re
import select
import shlex

import pytest
from installed import recorded, run


def flags_of(command):
    rows = map(str.split, recorded("flag"))
    return {row[1] for row in rows if row[0] == command and row[1].startswith("--")}


def test_the_man_page_is_sound_and_has_every_flag(installation):
    page = installation.prefix / "share/man/man1/netkiln.1"
    assert run("groff", "-man", "-ww", "-z", page) == ""
    text = run("groff", "-man", "-Tascii", "-P-cbou", page)
    sections = dict(re.findall(r"^   netkiln (\w+) (.*?)(?=^ {0,3}\S)", text, re.M | re.S))
    assert sorted(sections) == sorted(recorded("command"))
    for command, section in sections.items():
        listed = re.findall(r"^ {7}(?:-\w, )?(--[a-z0-9-]+)", section, re.M)
        assert set(listed) >= flags_of(command), command
    statuses = text.partition("EXIT STATUS")[2].partition("ENVIRONMENT")[0]
    assert len(re.findall(r"^ +\d+ ", statuses, re.M)) == len(recorded("exit"))
    for_python = ("KILN_BUILD", "KILN_PADDLE_")
    for name in recorded("environment"):
        if name.startswith("KILN_") and not name.startswith(for_python):
            assert name in text, f"describe {name} in packaging/manual/netkiln.1.in"


class Terminal:
    """An interactive shell. Its set-up makes Tab print the candidates between two marks."""

    def __init__(self, command, setup, folder, env):
        self.pid, self.descriptor = pty.fork()
        if not self.pid:
            try:
                os.chdir(folder)
                os.execvpe(command[0], command, env | {"TERM": "dumb", "HOME": str(folder)})
            finally:
                os._exit(127)
        (folder / ".setup").write_text(setup)
        self.type("source ./.setup; echo '<''<' '>''>'\n")

    def type(self, keys):
        os.write(self.descriptor, keys.encode())
        seen = ""
        while not (answer := re.search(r"<<(.*?)>>", seen, re.S)):
            assert select.select([self.descriptor], [], [], 60)[0], seen
            seen += os.read(self.descriptor, 65536).decode()
        return answer[1].split()

    def close(self):
        os.close(self.descriptor)
        os.waitpid(self.pid, 0)


# Tab inserts every candidate, and Ctrl-T prints what the line has gained.
BASH = r"""
source {share}/bash-completion/completions/netkiln
show() {{ echo "<""< $READLINE_LINE >"">"; READLINE_LINE=; }}
bind '"\t": insert-completions'
bind -x '"\C-t": show'
"""
ZSH = r"""
fpath=({share}/zsh/site-functions $fpath)
autoload compinit && compinit -u -D
insert_all() {{ _main_complete; ((compstate[nmatches])) && compstate[insert]=all }}
show() {{ print -r -- "<""< $BUFFER >"">"; BUFFER= }}
zle -C insert_all complete-word insert_all && zle -N show
bindkey '^I' insert_all '^T' show
"""


@pytest.fixture(scope="module", params=["bash", "zsh", "fish"])
def complete(request, installation, tmp_path_factory):
    """Gives what the shell offers for the last word of a line, past any = or : in it."""
    folder, share = tmp_path_factory.mktemp("shell"), installation.prefix / "share"
    (folder / "model.onnx").touch()
    env = installation.environment | {"HOME": str(folder), "XDG_DATA_DIRS": str(share)}

    def ends(words):
        return {re.split("[=:]", word)[-1] or word[:-1] for word in words} - {""}

    if request.param == "fish":

        def ask(line):
            script = f"complete -C {shlex.quote(line)}"
            rows = run("fish", "-c", script, cwd=folder, env=env).splitlines()
            return ends(row.partition("\t")[0] for row in rows)

        yield ask
        return
    command, setup = {"bash": ("bash --norc", BASH), "zsh": ("zsh -f", ZSH)}[request.param]
    terminal = Terminal(command.split(), setup.format(share=share), folder, env)
    yield lambda line: ends(terminal.type(f"{line}\t\x14")[line.count(" ") :])
    terminal.close()


def test_commands_and_flags_are_completed(complete):
    assert complete("netkiln ") - {"help", "--help", "--version"} == set(recorded("command"))
    assert complete("netkiln --v") == {"--version"}
    assert complete("netkiln help ex") == {"export"}
    for command in recorded("command"):
        assert complete(f"netkiln {command} --") >= flags_of(command)
    assert complete("netkiln zoo --") == flags_of("zoo")


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("run mod", "model.onnx"),
        ("export a -o mod", "model.onnx"),
        ("export a --expect mod", "model.onnx"),
        ("export a --fp16 mod", "model.onnx"),
        ("run zoo:lene", "lenet5"),
        ("run a --arch lene", "lenet5"),
        ("run a --mode ", "fast exact eager reference"),
        ("run a --mode=e", "exact eager"),
        ("run a --device ", "cpu cuda"),
        ("run a --precision ", "fp32 tf32 fp16"),
        ("run a --weights ", "ema plain"),
        ("run a --fit ", "stretch cover contain"),
        ("run a --threads ", ""),
    ],
)
def test_values_are_completed(complete, line, offered):
    assert complete(f"netkiln {line}") == set(offered.split())
