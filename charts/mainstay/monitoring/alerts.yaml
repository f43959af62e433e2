# OpenShift's own ClusterVersion reports cluster_operator_conditions too, so those alerts select by instance.
groups:
  - name: mainstay
    rules:
      - alert: MainstayNoLeader
        expr: absent(mainstay_leader == 1)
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
        expr: max by (release) (mainstay_release_condition{condition="Failing"}) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.release }} needs a person."
          runbook: Run mainstay status, and look up the reason in docs/how-to/troubleshoot.md.
      - alert: MainstayReleaseNotReady
        # A rollout is no fault, and a refusal and drift that is left in place have alerts of their own.
        expr: >-
          max by (name) (cluster_operator_conditions{condition="Ready", reason!~"Installing|Upgrading|RollingBack|Paused|ReleaseRefused|RolledBack|Drifted"}
          and on (instance) mainstay_build_info) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Objects of {{ $labels.name }} are not healthy."
          runbook: Run mainstay status for the objects, their pods and the cause.
      - alert: MainstayReleaseNotAccepted
        expr: max by (name) (cluster_operator_conditions{condition="ReleaseAccepted", reason!="Paused"} and on (instance) mainstay_build_info) == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The request for {{ $labels.name }} is refused, and the earlier release is held."
          runbook: Run mainstay plan for every problem, or mainstay rollback to withdraw the request.
      - alert: MainstayRolledBack
        expr: max by (name) (cluster_operator_conditions{condition="ReleaseAccepted", reason="RolledBack"})
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.name }} failed and went back."
          runbook: Read rollbackReason in status.history, then request a fixed release.
      - alert: MainstayRepairsOften
        expr: sum by (release) (increase(mainstay_repairs_total[15m])) > 10
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Something keeps changing objects of {{ $labels.release }}."
          runbook: The Repaired events name the field manager; stop it, or give it the field with ignoreFields.
      - alert: MainstayDriftLeftInPlace
        expr: max by (release) (mainstay_drifted_objects) > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "Objects of {{ $labels.release }} differ from the release."
          runbook: Run mainstay status for the fields; undo them, or set driftPolicy to Repair and unset paused.
      - alert: MainstayCannotRetrieveUpdates
        expr: max by (name) (cluster_operator_conditions{condition="RetrievedUpdates", reason!~"No.*"} and on (instance) mainstay_build_info) == 0
        for: 45m
        labels: {severity: warning}
        annotations:
          summary: "The channel of {{ $labels.name }} does not answer."
          runbook: Read the RetrievedUpdates condition, and check spec.upstream and --ca-file.
      - alert: MainstayUpdateAvailable
        expr: max by (release) (cluster_version_available_updates{release!=""}) > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "The channel recommends an update for {{ $labels.release }}."
          runbook: Run mainstay plan --to-latest.
      - alert: MainstayAdmissionSlow
        expr: histogram_quantile(0.99, sum by (le, hook) (rate(mainstay_admission_duration_seconds_bucket[5m]))) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The hook {{ $labels.hook }} is close to its timeout."
          runbook: Check the pods for CPU throttling, and whether their caches are still being listed.
      - alert: MainstaySubnetFull
        expr: max by (subnet) (mainstay_subnet_free_addresses) == 0 and max by (subnet) (mainstay_subnet_enabled) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Subnet {{ $labels.subnet }} has no free address."
          runbook: Add a Subnet in that zone to the spreads that use it.
      - alert: MainstayWebhookUnreachable
        expr: sum by (name) (rate(apiserver_admission_webhook_rejection_count{name=~".+[.]mainstay[.]dev", error_type="calling_webhook_error"}[5m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Requests are refused because the API server cannot call {{ $labels.name }}."
          runbook: Check the Service's endpoints and any NetworkPolicy; docs/how-to/unblock-admission.md has the way out.
