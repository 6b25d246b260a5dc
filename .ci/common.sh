# Shared by `run` and `full`: the outside tools, and running stages by name.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

cache="${COPRA_CI_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/copra-ci}"
target="${CARGO_TARGET_DIR:-target}"
export PYTHONDONTWRITEBYTECODE=1 RUFF_CACHE_DIR="$cache/ruff" MYPY_CACHE_DIR="$cache/mypy"

# conda_tools NAME PACKAGE...: installs packages from conda-forge once, and puts them on the PATH.
conda_tools() {
    local prefix="$cache/$1"
    shift
    if [[ "$(cat "$prefix/.installed" 2>/dev/null)" != "$*" ]]; then
        if ! command -v micromamba >/dev/null; then
            echo "micromamba is needed to install $*" >&2
            return 1
        fi
        rm -rf "$prefix"
        micromamba create --yes --quiet --prefix "$prefix" --override-channels -c conda-forge "$@"
        echo "$*" >"$prefix/.installed"
    fi
    PATH="$prefix/bin:$PATH"
}

# debian_tools PACKAGE...: installs Debian's packages. That takes root if any is missing.
debian_tools() {
    if ! dpkg --status "$@" >/dev/null 2>&1; then
        apt-get update --quiet
        DEBIAN_FRONTEND=noninteractive apt-get install --yes --quiet --no-install-recommends "$@"
    fi
}

# debian_programs PACKAGE: unpacks a package once and puts its programs on the PATH. Installing it
# would start its service.
debian_programs() {
    local prefix="$cache/debian-$1"
    if [[ ! -e "$prefix/.installed" ]]; then
        rm -rf "$prefix"
        mkdir -p "$prefix"
        apt-cache show "$1" >/dev/null 2>&1 || apt-get update --quiet
        (cd "$prefix" && apt-get download --quiet "$1" && dpkg --extract ./*.deb . && touch .installed)
    fi
    PATH="$prefix/usr/bin:$PATH"
}

python_tools() {
    local venv="$cache/venv"
    if ! cmp -s .ci/requirements.txt "$venv/.installed" || [[ ! -x "$venv/bin/python" ]]; then
        python3 -m venv --clear "$venv"
        "$venv/bin/pip" install --quiet --disable-pip-version-check -r .ci/requirements.txt
        cp .ci/requirements.txt "$venv/.installed"
    fi
    PATH="$venv/bin:$PATH"
}

# outside_clients BINARY PYTEST_ARGUMENT...: drives that binary with real clients.
outside_clients() {
    conda_tools clients 'mysql-client=8.4.*' 'grpcurl=1.9.*'
    python_tools
    COPRA_BIN="$1" pytest -p no:cacheprovider --quiet -rs "${@:2}"
}

# run_stages [NAME...]: runs the named functions, or else all of `stages`.
run_stages() {
    local stage started
    for stage in "${@:-${stages[@]}}"; do
        if [[ " ${stages[*]} " != *" $stage "* ]]; then
            echo "no stage is named '$stage'; the stages are: ${stages[*]}" >&2
            return 2
        fi
        echo "== $stage"
        started=$SECONDS
        "stage_$stage"
        echo "== $stage passed in $((SECONDS - started)) s"
    done
}
