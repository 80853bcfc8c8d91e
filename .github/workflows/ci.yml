name: ci

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  nox:
    runs-on: ubuntu-latest
    timeout-minutes: 40
    strategy:
      fail-fast: false
      matrix:
        session: [check, packaging]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
          cache: pip
      - name: Install LaTeX, to compile the tables
        if: matrix.session == 'check'
        run: sudo apt-get update && sudo apt-get install -y --no-install-recommends texlive-latex-recommended
      - run: pip install nox && nox -s ${{ matrix.session }}
