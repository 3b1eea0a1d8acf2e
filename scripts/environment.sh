# Sourced by the other scripts. `prepare NAME` makes .venv, installs this checkout into it with
# requirements/NAME.txt, and puts it first on PATH. It does nothing twice.
checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

prepare() {
    local venv="$checkout/.venv" stamp wanted
    stamp="$venv/installed-$1"
    wanted=$(cat "$checkout/pyproject.toml" "$checkout"/requirements/*.txt | cksum)
    if [ ! -x "$venv/bin/python" ]; then
        if ! "${PYTHON:-python3}" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
            echo "The demo and the tests need Python 3.11 or later. Set PYTHON to one." >&2
            exit 2
        fi
        "${PYTHON:-python3}" -m venv "$venv"
    fi
    if [ "$(cat "$stamp" 2>/dev/null)" != "$wanted" ]; then
        echo "Installing torchsleuth and requirements/$1.txt into .venv; this happens once."
        "$venv/bin/python" -m pip install --quiet -r "$checkout/requirements/$1.txt" -e "$checkout"
        echo "$wanted" >"$stamp"
    fi
    export VIRTUAL_ENV="$venv" PATH="$venv/bin:$PATH"
}

# in_turn NAME COMMAND...
# Scripts may run side by side, but pip builds the checkout in one folder, and conda has one cache.
in_turn() {
    mkdir -p "$checkout/.tools"
    flock "$checkout/.tools/$1.lock" "${@:2}"
}
