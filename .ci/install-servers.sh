# Sourced by .ci/run: the servers that tests/remote starts on loopback. Tests skip any that is missing.
if [ ! -x /usr/sbin/sshd ]; then
    { apt-get update -qq && apt-get install -y -qq --no-install-recommends openssh-server; } >/dev/null ||
        echo "OpenSSH's server did not install, so the SFTP tests will skip."
fi
mkdir -p /run/sshd 2>/dev/null || true # sshd needs this when run as root

if ! command -v azurite-blob >/dev/null; then
    mkdir -p "$work/azurite"
    (cd "$work/azurite" && npm install --silent --no-audit --no-fund --prefix . azurite@3) ||
        echo "Azurite did not install, so the Azure tests will skip."
    export PATH="$PATH:$work/azurite/node_modules/.bin"
fi
