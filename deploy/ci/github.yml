# For .github/workflows/. Builds on a runner with no GPU, and tests on the pool "gpu" of the
# checkout's rrun.conf. The runner needs rrun, and a route to the pool. The secret RRUN_IDENTITY_PEM
# holds a file from `rrun pki issue DIR --user ci`.
name: GPU tests
on: [push, pull_request]
permissions:
  contents: read

jobs:
  test:
    runs-on: [self-hosted, linux]
    # A fork's pull request gets no secrets.
    if: github.event.pull_request.head.repo.fork != true
    steps:
      - uses: actions/checkout@v4
      - name: Build
        run: cmake -B build && cmake --build build --parallel "$(nproc)"

      # The history puts the longest tests first. A cache entry never changes, so each run saves a
      # new one, and restores the newest.
      - uses: actions/cache/restore@v4
        with:
          path: ${{ runner.temp }}/rrun/history.sqlite
          key: rrun-history-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: rrun-history-

      # rrun writes the annotations and the step's summary by itself.
      - name: Test
        env:
          RRUN_HOME: ${{ runner.temp }}/rrun
          RRUN_IDENTITY: ${{ runner.temp }}/rrun-identity.pem
          RRUN_IDENTITY_PEM: ${{ secrets.RRUN_IDENTITY_PEM }}
        # With exec, the signal that cancels the job reaches rrun, which still writes the reports.
        run: |
          (umask 077 && printenv RRUN_IDENTITY_PEM > "$RRUN_IDENTITY")
          unset RRUN_IDENTITY_PEM
          exec rrun test --pool gpu --jit-cache --retries 1 --time-limit 50m --fail-if-nothing-ran \
            --junit "$RRUN_HOME/junit.xml" --html "$RRUN_HOME/report.html" build

      - uses: actions/cache/save@v4
        if: always()
        with:
          path: ${{ runner.temp }}/rrun/history.sqlite
          key: rrun-history-${{ github.run_id }}-${{ github.run_attempt }}
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: gpu-tests-${{ github.run_attempt }}
          path: |
            ${{ runner.temp }}/rrun/junit.xml
            ${{ runner.temp }}/rrun/report.html
            ${{ runner.temp }}/rrun/runs/
