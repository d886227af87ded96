# Prometheus alert rules. docs/monitoring.md has the scrape config, and docs/metrics.md the meanings.
# They assume that this Prometheus scrapes one cluster.
groups:
  - name: moorage
    rules:
      - alert: MoorageNoLeader
        expr: max(moorage_raft_leader) == 0 or absent(moorage_raft_leader)
        for: 1m
        labels: { severity: page }
        annotations:
          summary: The servers have no leader. Nothing is scheduled, and fenced tasks stop.

      - alert: MoorageServerMissing
        expr: sum(moorage_raft_has_leader) < max(moorage_raft_voters)
        for: 5m
        labels: { severity: warn }
        annotations:
          summary: A server is down, or cut off from the leader.

      # A server that is cut off has old counts, so these take the leader's.
      - alert: MoorageNodesCutOff
        expr: sum(moorage_nodes{status!="ready"} and on (instance) moorage_raft_leader == 1) > 0
        for: 15m
        labels: { severity: warn }
        annotations:
          summary: "{{ $value }} nodes are cut off. `moorage node status` names them."

      - alert: MoorageSiteNeedsAPerson
        expr: (moorage_site_problems and on (instance) moorage_raft_leader == 1) > 0
        for: 15m
        labels: { severity: warn }
        annotations:
          summary: "Something is wrong in {{ $labels.site }}. `moorage site status` says what."

      - alert: MoorageJobUnhealthy
        expr: (moorage_job_needs_attention and on (instance) moorage_raft_leader == 1) > 0
        for: 15m
        labels: { severity: warn }
        annotations:
          summary: "{{ $labels.job_id }} is not healthy. `moorage job status` says why."

      - alert: MoorageWorkUnplaced
        expr: (moorage_allocations_queued and on (instance) moorage_raft_leader == 1) > 0
        for: 10m
        labels: { severity: warn }
        annotations:
          summary: "{{ $value }} allocations have nowhere to run. `moorage job explain` says why."

      - alert: MoorageTasksFenced
        expr: sum(increase(moorage_leases_expired_total[15m]) + increase(moorage_fenced_stops_total[15m])) > 0
        labels: { severity: warn }
        annotations:
          summary: Tasks were stopped because their nodes lost the servers.

      - alert: MoorageEventLoopSlow
        expr: moorage_event_loop_lag_seconds > 0.5
        for: 5m
        labels: { severity: warn }
        annotations:
          summary: "{{ $labels.instance }} keeps standing still, which risks elections and leases."

      - alert: MoorageOutageBrake
        expr: max(moorage_nodes_braked) > 0
        labels: { severity: page }
        annotations:
          summary: Most nodes fell silent together. Check the servers' own link, or `moorage operator brake release`.

      - alert: MoorageReplicasDisagree
        expr: max(moorage_state_mismatches) > 0
        labels: { severity: page }
        annotations:
          summary: The servers' states differ. `moorage server members` names the one to repair.

      - alert: MoorageServerClockWrong
        expr: abs(moorage_clock_offset_seconds) > 60
        for: 5m
        labels: { severity: warn }
        annotations:
          summary: "The clock of {{ $labels.instance }} is far from the other servers'."

      - alert: MoorageBug
        expr: >-
          increase(moorage_sweep_found_total[1h])
          + increase(moorage_scheduler_errors_total[1h])
          + increase(moorage_apply_errors_total[1h]) > 0
        labels: { severity: warn }
        annotations:
          summary: "{{ $labels.instance }} has hit a bug in moorage. Its log has the details."
