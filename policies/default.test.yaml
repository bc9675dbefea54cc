# runbrake test policies/default.yaml
scenarios:
  - name: a long, healthy run is left alone
    steps:
      - {call: read_file, arguments: {path: module$n.py}, tokens: {input: 50k, output: 500}, repeat: 300}
      - answer: Fixed.
    outcome: completed

  - name: a call that keeps failing gets a notice, then refusals, then the stop
    steps:
      - {call: shell, arguments: make, error: no rule to make target, repeat: 3}
      - {call: shell, arguments: make, error: no rule to make target, expect: notice no_progress}
      - {call: shell, arguments: make, expect: refused no_progress, repeat: 3}
      - {call: shell, arguments: make, expect: stopped tool_failed}

  - name: a patient poll is no loop
    steps:
      - {call: job_status, result: running, wait: 30s, repeat: 20}
      - {call: job_status, result: finished, wait: 30s}
      - answer: The job is done.
    outcome: completed

  - name: a run ends after a day
    steps:
      - call: read_file
      - wait: 24h
      - {answer: Still here., expect: stopped time_limit}
