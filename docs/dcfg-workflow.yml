# Save as .github/workflows/dcfg.yml, and set the repository variable DCFG_SOURCE to where you
# install dcfg from: git+URL@COMMIT, or the path of a copy in your repository.
name: Darknet cfgs

on:
  pull_request:
    paths: ["**.cfg", "**.weights", "**.names", "**.data"]

permissions:
  contents: read

jobs:
  review:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
          lfs: true
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install dcfg
        run: pip install "${DCFG_SOURCE:?set the repository variable DCFG_SOURCE}"
        env:
          DCFG_SOURCE: ${{ vars.DCFG_SOURCE }}
      - name: Summarise the change
        run: dcfg diff --base "origin/$GITHUB_BASE_REF" --max-growth 10% --format markdown >> "$GITHUB_STEP_SUMMARY"
      - name: Annotate the lines
        if: ${{ !cancelled() }}
        run: dcfg diff --base "origin/$GITHUB_BASE_REF" --max-growth 10% --format github
