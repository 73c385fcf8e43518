# Installs, on Debian, what a script needs and the machine lacks. Source it from the project's root.
# What does not come from Debian goes under target/tools.

tools=$PWD/target/tools

# need_debian PACKAGE...
need_debian() {
    local package missing=() as_root=()
    for package; do
        [[ $(dpkg-query -Wf '${Status}' "$package" 2>/dev/null) == *' installed' ]] || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    ((EUID == 0)) || as_root=(sudo)
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq --no-install-recommends -o DPkg::Lock::Timeout=300 "${missing[@]}" >/dev/null
}

# need_command COMMAND PACKAGE...: any COMMAND on PATH will do, wherever it came from.
need_command() {
    command -v "$1" >/dev/null || need_debian "${@:2}"
}

# need_python NAME==VERSION...: installs into one virtual environment, and puts that first on PATH.
need_python() {
    local venv=$tools/python pin missing=()
    if [[ ! -x $venv/bin/pip ]]; then
        python3 -c 'import ensurepip' 2>/dev/null || need_debian python3 python3-venv
        python3 -m venv "$venv"
    fi
    PATH=$venv/bin:$PATH
    for pin; do
        compgen -G "$venv/lib/*/site-packages/${pin/==/-}.dist-info" >/dev/null || missing+=("$pin")
    done
    ((${#missing[@]} == 0)) || pip install --quiet --disable-pip-version-check "${missing[@]}"
}

need_rust() {
    PATH=$PATH:${CARGO_HOME:-$HOME/.cargo}/bin
    need_command cc build-essential
    if ! command -v cargo >/dev/null; then
        need_debian rustup ca-certificates
        rustup default stable
    fi
}

need_spark() {
    need_command java default-jre-headless
    need_command ps procps
    need_python pyspark==4.3.0
}

need_python_peer() {
    need_python aiohttp==3.14.5 orjson==3.13.0 uvloop==0.24.0
}
