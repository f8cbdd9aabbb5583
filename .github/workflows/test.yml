name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.11", "3.13"]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - name: Provide a display with OpenGL
        uses: pyvista/setup-headless-display-action@v4
        with:
          qt: true
      - name: Run the tests and all checks
        if: runner.os == 'Linux'
        run: bash .ci/run
      - name: Run the tests
        if: runner.os != 'Linux'
        run: python run.py test -q
