# Debian's Chromium, in which tests/notebook/test_jupyterlab.py drives JupyterLab.
if ! command -v chromium >/dev/null; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends chromium fonts-liberation >/dev/null
fi
