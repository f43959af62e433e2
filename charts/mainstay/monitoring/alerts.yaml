# OpenShift's own ClusterVersion reports cluster_operator_conditions too, so those alerts select by instance.
# Every grouping and match names `cluster`, for a Prometheus that holds many. It does no harm where there is no such label.
groups:
  - name: mainstay
    rules:
      - alert: MainstayNoLeader
        # A cluster that has gone silent is known only by its past.
        expr: >-
          (group by (cluster) (last_over_time(mainstay_leader[1d])) unless on (cluster) mainstay_leader == 1)
          or absent_over_time(mainstay_leader[1d])
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No replica leads, so nothing is repaired or upgraded."
          runbook: Check that the pods run and are scraped, then read their /readyz and the Lease mainstay.
      - alert: MainstayLostTheAPIServer
        expr: time() - (mainstay_api_last_contact_timestamp_seconds > 0) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} admits from stale caches."
          runbook: Check that replica's route to the API server, and its log for 401 or 403.
      - alert: MainstayReleaseFailing
        expr: max by (cluster, release) (mainstay_release_condition{condition="Failing"}) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.release }} needs a person."
          runbook: Run mainstay status, and look up the reason in docs/how-to/troubleshoot.md.
      - alert: MainstayReleaseNotReady
        # A rollout is no fault, and a refusal and drift that is left in place have alerts of their own.
        expr: >-
          max by (cluster, name) (cluster_operator_conditions{condition="Ready", reason!~"Installing|Upgrading|Soaking|RollingBack|Paused|ReleaseRefused|RolledBack|Drifted"}
          and on (cluster, instance) mainstay_build_info) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Objects of {{ $labels.name }} are not healthy."
          runbook: Run mainstay status for the objects, their pods and the cause.
      - alert: MainstayReleaseNotAccepted
        expr: >-
          max by (cluster, name) (cluster_operator_conditions{condition="ReleaseAccepted", reason!~"Paused|WaitingForWindow"}
          and on (cluster, instance) mainstay_build_info) == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The request for {{ $labels.name }} is refused, and the earlier release is held."
          runbook: Run mainstay plan for every problem, or mainstay rollback to withdraw the request.
      - alert: MainstayRolledBack
        # After an automatic update, the spec is accepted throughout and only the history tells.
        expr: >-
          max by (cluster, name) (cluster_operator_conditions{condition="ReleaseAccepted", reason="RolledBack"}
          or label_replace(time() - mainstay_last_rollback_timestamp_seconds < 3600, "name", "$1", "release", "(.+)"))
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.name }} failed and went back."
          runbook: Read rollbackReason in status.history, then request a fixed release.
      - alert: MainstayRolloutStarted
        # By the time of the start, since a whole rollout may fall between two scrapes.
        expr: time() - max by (cluster, release, version) (cluster_version{type="current", release!=""}) < 900
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.release }} has started to roll out {{ $labels.version }}."
          runbook: Run mainstay status to follow it.
      - alert: MainstayRolloutCompleted
        expr: time() - max by (cluster, release, version) (cluster_version{type="completed", release!=""}) < 900
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.release }} has completed {{ $labels.version }}."
          runbook: Run mainstay status for anything that was kept from pruning.
      - alert: MainstayRolloutHeldBack
        # A window with no time is one that will never open.
        expr: max by (cluster, release, version, reason) (mainstay_next_rollout_timestamp_seconds{reason=~"Refused|RolledBack|Window"}) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.release }} will not take {{ $labels.version }} by itself ({{ $labels.reason }})."
          runbook: Run mainstay status for the cause; mend or waive it, open a window, or block that version in the channel.
      - alert: MainstayClusterBehind
        expr: >-
          time() - min by (cluster, release) (mainstay_behind_since_timestamp_seconds) > 14 * 86400
          unless on (cluster, release) mainstay_next_rollout_timestamp_seconds{reason="Delay"}
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.release }} has been behind its channel for over 14 days."
          runbook: Run mainstay status for what comes next and what it waits for.
      - alert: MainstayRepairsOften
        expr: sum by (cluster, release) (increase(mainstay_repairs_total[15m])) > 10
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Something keeps changing objects of {{ $labels.release }}."
          runbook: The Repaired events name the field manager; stop it, or give it the field with ignoreFields.
      - alert: MainstayDriftLeftInPlace
        expr: max by (cluster, release) (mainstay_drifted_objects) > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "Objects of {{ $labels.release }} differ from the release."
          runbook: Run mainstay status for the fields; undo them, or set driftPolicy to Repair and unset paused.
      - alert: MainstayCannotRetrieveUpdates
        expr: max by (cluster, name) (cluster_operator_conditions{condition="RetrievedUpdates", reason!~"No.*"} and on (cluster, instance) mainstay_build_info) == 0
        for: 45m
        labels: {severity: warning}
        annotations:
          summary: "The channel of {{ $labels.name }} does not answer."
          runbook: Read the RetrievedUpdates condition, and check spec.upstream and --ca-file.
      - alert: MainstayUpdateAvailable
        # An update that mainstay has taken in hand needs nobody, or has an alert of its own.
        expr: >-
          max by (cluster, release) (cluster_version_available_updates{release!=""}) > 0
          unless on (cluster, release) mainstay_next_rollout_timestamp_seconds{reason!~"NotAllowed|Paused"}
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "The channel recommends an update for {{ $labels.release }}."
          runbook: Run mainstay plan --to-latest.
      - alert: MainstayAdmissionSlow
        expr: histogram_quantile(0.99, sum by (cluster, le, hook) (rate(mainstay_admission_duration_seconds_bucket[5m]))) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The hook {{ $labels.hook }} is close to its timeout."
          runbook: Check the pods for CPU throttling, and whether their caches are still being listed.
      - alert: MainstaySubnetFull
        expr: max by (cluster, subnet) (mainstay_subnet_free_addresses) == 0 and max by (cluster, subnet) (mainstay_subnet_enabled) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Subnet {{ $labels.subnet }} has no free address."
          runbook: Add a Subnet in that zone to the spreads that use it.
      - alert: MainstayWebhookUnreachable
        expr: sum by (cluster, name) (rate(apiserver_admission_webhook_rejection_count{name=~".+[.]mainstay[.]dev", error_type="calling_webhook_error"}[5m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Requests are refused because the API server cannot call {{ $labels.name }}."
          runbook: Check the Service's endpoints and any NetworkPolicy; docs/how-to/unblock-admission.md has the way out.
