# Prometheus rules for Lockgroove. Route on the `owner` label in Alertmanager.
groups:
  - name: lockgroove-wirings
    rules:
      - alert: LockgrooveLoop
        expr: time() - max by (job, wiring, owner) (lockgroove_last_signal_timestamp_seconds{kind="loop"}) < 600
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.wiring }} (owner: {{ $labels.owner }}) closed a loop"
          description: "Run: lockgroove tail alarms --since 15m --wiring {{ $labels.wiring }}"
      - alert: LockgrooveBudgetSpent
        expr: time() - max by (job, wiring, owner) (lockgroove_last_signal_timestamp_seconds{kind="exhaustion"}) < 600
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.wiring }} (owner: {{ $labels.owner }}) exhausted a budget"
          description: "Run: lockgroove tail budget-exhausted --since 15m --wiring {{ $labels.wiring }}"
      - alert: LockgrooveGoingInCircles
        expr: time() - max by (job, wiring, owner) (lockgroove_last_signal_timestamp_seconds{kind="rehash"}) < 900
        labels: {severity: warning}
        annotations:
          summary: "A conversation of {{ $labels.wiring }} (owner: {{ $labels.owner }}) may be going in circles"
          description: "Run: lockgroove tail alarms --since 20m --wiring {{ $labels.wiring }}"
      - alert: LockgrooveRejections
        # Resends have severity "info", and do not alert.
        expr: time() - max by (job, wiring, owner) (lockgroove_last_signal_timestamp_seconds{kind="rejection", severity!="info"}) < 600
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.wiring }} (owner: {{ $labels.owner }}) sends records that are rejected"
          description: "Run: lockgroove tail rejected --since 15m --wiring {{ $labels.wiring }}"
      - alert: LockgrooveWiringStopped
        expr: max by (job, wiring, owner) (lockgroove_wiring_stopped) == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.wiring }} (owner: {{ $labels.owner }}) is stopped, and its output is parked"
          description: "Fix the cause, then run: lockgroove wiring resume {{ $labels.wiring }} --release"
      - alert: LockgrooveInputPaused
        expr: max by (job, wiring, owner, topic, partition, reason) (lockgroove_input_paused) == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.wiring }} (owner: {{ $labels.owner }}): {{ $labels.topic }} partition {{ $labels.partition }} cannot be read: {{ $labels.reason }}"
          description: "For the cause and the fix, run: lockgroove input list"
  - name: lockgroove-workers
    rules:
      - alert: LockgrooveFallingBehind
        expr: sum by (job, stage) (lockgroove_lag_records) > 10000
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.stage }} stage is {{ $value }} records behind"
      - alert: LockgrooveNoWorker
        expr: absent(lockgroove_lag_records)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No Lockgroove worker is reporting, so no event is being delivered"
