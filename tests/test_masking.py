"""What counts as a secret, in arguments, in a shell's line and in prose."""

import shlex
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pagelab import masking
from pagelab.masking import mask_arguments, mask_json, mask_text
from pagelab.secret_names import MASK
from pagelab.study.actions import shell_command, systemd_drop_in
from pagelab.timing.subject import Candidate, Subject

#: `%` stands for the secret.
SECRET = [
    *("p --password=% x", "p --password % x", "p -password %", "p --db-passwd % -v"),
    *("p --token % x", "p --api-key=%", "p --apiKey %", "p --client_secret %", "p --auth %"),
    *("env API_TOKEN=% p", "env PGPASSWORD=% psql", "env MYSQL_PWD=% p", "p --env=HF_TOKEN=%"),
    *("env AWS_SECRET_ACCESS_KEY=% p", "env SECRET_KEY_BASE=% p", "env REDISCLI_AUTH=% p"),
    *("java -Djavax.net.ssl.keyStorePassword=% -jar a.jar", "sysbench --mysql-password=% run"),
    *("p postgres://me:%@db:5432/x", "p --url=redis://:%@db", "p 'me:%@tcp(db:3306)/x'"),
    *("p 'https://h/x?a=1&access_token=%&b=2'", "psql 'host=h password=% user=u'"),
    *("p 'Server=h;Password=%;User=u'", "p -o user=u,password=%,port=1", "openssl -passin pass:%"),
    *("curl -H 'Authorization: Bearer %' h", "wrk '--header=X-Api-Key: %' h", "curl -u me:% h"),
    *("""p -d '{"user": "u", "password": "%"}'""", "redis-server --requirepass % --port 1"),
    *("mysql -uroot -p% db", "/usr/bin/redis-benchmark -a % -p 6379", "sshpass -p % ssh -p 22 h"),
    *("sh -c 'TOKEN=% ./p --size 5'", "sh -c 'cd x && p --password %; q'", "mongosh -p % h"),
    *("p redis://%@host", "redis-server --user default on '>%'", "redis-cli -s S AUTH %"),
    *("printf 'AUTH %\\r\\n'", "curl -su me:% h", "7z a -p% x.7z", "zip -P % x.zip"),
    *("openssl enc -k % -in x", """python -c "password = '%'; go('x')" """, "p --use-password %"),
    *("""node -e "go({password: '%'})" """, """perl -e "go(password => '%')" """),
    *("p --min-io-secret=%", "sh -c 'ls; redis-cli 2>&1 -a % | tee -a log'"),
]
PLAIN = [
    *("sort --key=2 -k 3", "ffmpeg -pass 2 -passlogfile x", "opt --passes=inline", "p --keys 1000"),
    *("p --max-tokens 4096 --tokenizer gpt2 --eos-token '</s>'", "p --token-count 50000"),
    *("p --password-file pw.txt", "psql --no-password db", "initdb --auth=trust", "p --author me"),
    *("env PWD=/tmp PASSWORD= p", "p --password --verbose", "mysql -p db", "ssh -p 2222 me@host"),
    *("p https://host:8080/a@b", "git clone ssh://git@host/x", "p --key-size 16 --key id"),
    *("""sh -c 'p --token "$TOKEN" --password=${PW} -a $(cat f)'""", "p /data/token=abc/x"),
    *("memtier_benchmark --key-maximum=10000000 --key-pattern=R:R", "p --private-key /etc/passwd"),
    *("env GLIBC_TUNABLES=glibc.malloc.hugetlb=1 p", "tar -a -p -u x", "p --bypass cache"),
    *("sh -c 'redis-cli --version; ./w | tee -a out.log; ls -al src'", "make -C mongodb -p all"),
    *("sh -c 'mysql db && mkdir -pv x'", "make -C mysql -pn", "openssl req -key k -keyout o"),
    *("p --use-password false", "7z a -p x.7z", "sh -c 'redis-server >log'", "p --min-token abc"),
]


@pytest.mark.parametrize("line", SECRET)
def test_a_secret_is_masked_and_nothing_else(line):
    true, masked = (line.replace("%", it) for it in ("hunter2", MASK))
    assert mask_arguments(shlex.split(true)) == shlex.split(masked)
    assert mask_text(true) == mask_text(masked) == masked
    assert mask_text(f"The run of `{true}` failed.") == f"The run of `{masked}` failed."


@pytest.mark.parametrize("line", PLAIN)
def test_what_is_plainly_no_secret_stays(line):
    assert mask_arguments(shlex.split(line)) == shlex.split(line)
    assert mask_text(line) == line


@pytest.mark.parametrize("word", ["ghp_" + "a1B2" * 9, "https://" + "a1" * 20 + "@host/x"])
def test_a_token_is_known_by_its_shape(word):
    assert "a1" not in mask_arguments(["p", word])[1]


@given(st.text("Zq '\"\\;&=@$*\n-é", min_size=1).map("Z{}q".format))
def test_no_part_of_a_password_survives_any_quoting(password):
    for words in (["p", f"--password={password}", "x"], ["p", "--token", password, "x"]):
        nested = shlex.join(["sh", "-c", shlex.join(words)])
        for masked in (*mask_arguments(words), mask_text(shlex.join(words)), mask_text(nested)):
            assert not set("Zqé") & set(masked)


def test_variables_are_masked_by_name_and_inherited_ones_by_their_look_too():
    plain = {"LANG": "en_US.UTF-8", "SIZE": "1024MB", "MODE": "fast", "LD_PRELOAD": "/a/b2.so"}
    plain |= {"JAVA_TOOL_OPTIONS": "-Xmx512m", "MODEL": "resnet50", "CC": "gcc-12", "H": "sha256"}
    plain |= {"PYTHONIOENCODING": "latin1", "HEAP": "-Xmx512m"}
    secret = {"API_TOKEN": "abcd", "CONNECTION": "hunter2"}
    masked = mask_json({"environment": plain | secret, "variables": secret})
    assert masked["environment"] == plain | dict.fromkeys(secret, MASK)
    assert masked["variables"] == secret | {"API_TOKEN": MASK}


def test_a_program_that_repeats_a_secret_does_not_reveal_it(monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "inherited")
    masking.note_secrets({"command": ["p", "--token", "given"]})
    assert masking.mask_output("bad: given, inherited") == f"bad: {MASK}, {MASK}"


def test_a_known_secret_is_masked_where_nothing_marks_it(tmp_path):
    masking.note_secrets({"command": ["p", "--password", "Zq9sekF6", "--token", "Zq\\9sek"]})
    assert mask_arguments(["p", "-xZq9sekF6", "h/Zq9sekF6"]) == ["p", f"-x{MASK}", f"h/{MASK}"]
    assert mask_text("bad " + repr("Zq\\9sek")) == f"bad '{MASK}'"
    (home := tmp_path / "Zq9sekF6").mkdir()
    assert mask_text(f"see {home}/new") == f"see {home}/new"


def test_a_password_that_is_a_word_is_masked_only_as_an_argument(monkeypatch):
    monkeypatch.setenv("PGPASSWORD", "native")
    spared = {"layout": "native", "native": "a native run", "study": "programs/native/m"}
    command = ["native", "native/x", "native.csv", "alternative", "--native"]
    masked = mask_json(spared | {"command": [*command, "native"], "client": "native -x native"})
    assert masked == spared | {"command": [*command, MASK], "client": f"native -x {MASK}"}


def test_an_advised_command_takes_its_secrets_from_the_shell_or_fails():
    script = 'printf "%s|" "$API_TOKEN" "$@"'
    words = ["sh", "-c", script, "sh", "--password=b 'b", "db://u:ccc@h", "--token", "d*"]
    candidate = Candidate(name="own", variables={"API_TOKEN": "aaaa"})
    line = shell_command(
        Subject.model_construct(command=words, stdin=None, environment={}), candidate
    )
    assert (mask_text(line), systemd_drop_in(candidate)) == (line, None)

    def run(*values):
        variables = {f"SECRET_{number}": it for number, it in enumerate(values, start=1)}
        return subprocess.run(
            line, shell=True, env=variables, capture_output=True, text=True, check=False
        )

    assert run("aaaa", "b 'b", "ccc", "d*").stdout == "aaaa|" + "|".join(words[4:]) + "|"
    failed = run("aaaa")
    assert (bool(failed.returncode), failed.stdout) == (True, "")
    assert "SECRET_2" in failed.stderr
