# For .gitlab-ci.yml. Builds on a runner with no GPU, and tests on the pool "gpu" of the checkout's
# rrun.conf. The job's image needs rrun, and a route to the pool. RRUN_IDENTITY is a CI/CD variable
# of the type File, which holds a file from `rrun pki issue DIR --user ci`.
gpu-tests:
  stage: test
  variables:
    # GitLab keeps only what lies in the checkout.
    RRUN_HOME: $CI_PROJECT_DIR/.rrun
  # The history puts the longest tests first.
  cache:
    key: rrun-history
    paths: [.rrun/history.sqlite]
    when: always
  script:
    - cmake -B build && cmake --build build --parallel "$(nproc)"
    - chmod 600 "$RRUN_IDENTITY"
    - >-
      rrun test --pool gpu --jit-cache --retries 1 --time-limit 50m --fail-if-nothing-ran
      --junit .rrun/junit.xml --html .rrun/report.html build
  # 125 means that tests have no verdict, as when the pool is down. This needs GitLab 16.11.
  retry:
    max: 1
    exit_codes: 125
  artifacts:
    when: always
    expire_in: 2 weeks
    paths: [.rrun/report.html, .rrun/runs/]
    reports:
      junit: .rrun/junit.xml
