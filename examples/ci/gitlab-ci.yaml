# Add to .gitlab-ci.yml. It expects manifests in deploy/, and a committed cluster.json from
# `autoscale snapshot cluster.json`. It needs no access to the cluster. If you refresh the snapshot on a schedule, add
# --max-age 7d to the second plan.
scaling-review:
  image: python:3.12
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
      changes: [deploy/**/*, cluster.json]
  variables:
    GIT_DEPTH: "0"
  before_script:
    # Put the address of your copy here, with a tag or a commit after an @.
    - pip install git+https://git.example.com/autoscale.git
  script:
    - base=$(mktemp -d)
    - git archive "$CI_MERGE_REQUEST_DIFF_BASE_SHA" deploy | tar -x -C "$base"
    - autoscale plan --snapshot cluster.json --with "$base/deploy" --keep-sizes -o json=baseline.json
    - >-
      autoscale plan --snapshot cluster.json --with deploy --keep-sizes --baseline baseline.json
      --fail-on loss --fail-on unplaceable --fail-on unresizable -o junit=plan.xml -o html=plan.html
  artifacts:
    when: always
    expose_as: Scaling plan
    paths: [plan.html]
    reports:
      junit: plan.xml
