# Save as .github/workflows/autoscale.yaml. It expects manifests in deploy/, and a committed cluster.json from
# `autoscale snapshot cluster.json`. It needs no access to the cluster. If you refresh the snapshot on a schedule, add
# --max-age 7d to the second plan.
name: Scaling review

on:
  pull_request:
    paths: [deploy/**, cluster.json]

permissions:
  contents: read
  pull-requests: write

jobs:
  plan:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          # The checkout is the pull request merged into its base, so its first parent is the base.
          fetch-depth: 2
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install
        # Put the address of your copy here, with a tag or a commit after an @.
        run: pip install git+https://git.example.com/autoscale.git

      - name: Plan the base branch
        run: |
          git worktree add --detach "$RUNNER_TEMP/base" HEAD^1
          autoscale plan --snapshot cluster.json --with "$RUNNER_TEMP/base/deploy" --keep-sizes -o json=baseline.json

      - name: Plan the pull request
        run: |
          status=0
          autoscale plan --snapshot cluster.json --with deploy --keep-sizes --baseline baseline.json \
            --fail-on loss --fail-on unplaceable --fail-on unresizable -o markdown=plan.md -o html=plan.html || status=$?
          if [ -f plan.md ]; then cat plan.md >> "$GITHUB_STEP_SUMMARY"; fi
          exit $status

      - name: Comment
        # A fork's token may not comment; the step summary has the same report.
        if: ${{ !cancelled() && hashFiles('plan.md') != '' && !github.event.pull_request.head.repo.fork }}
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
        run: gh pr comment "$NUMBER" --body-file plan.md --edit-last --create-if-none

      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: autoscale-plan
          path: plan.html
