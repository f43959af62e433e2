# For `promtool test rules`. Each alert has a case that fires and one that must not. All share one interval and one
# eval_time, since tests/cluster/operator/monitoring.rs also runs them side by side, each as a cluster.
# A lone 0x60 is quoted, or YAML reads it as a number.
rule_files: [../../charts/mainstay/monitoring/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'mainstay_leader', values: '0x60'}
    alert_rule_test:
      - eval_time: 52m
        alertname: MainstayNoLeader
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No replica leads, so nothing is repaired or upgraded.
              runbook: Check that the pods run and are scraped, then read their /readyz and the Lease mainstay.
  - interval: 1m
    input_series:
      - {series: 'mainstay_leader', values: 1x60}
    alert_rule_test: [{eval_time: 52m, alertname: MainstayNoLeader}]
  - interval: 1m
    input_series:
      - {series: 'mainstay_api_last_contact_timestamp_seconds{instance="a"}', values: 1x60}
    alert_rule_test:
      - eval_time: 52m
        alertname: MainstayLostTheAPIServer
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: a admits from stale caches.
              runbook: Check that replica's route to the API server, and its log for 401 or 403.
  - interval: 1m
    input_series:
      - {series: 'mainstay_api_last_contact_timestamp_seconds{instance="a"}', values: 1+60x60}
      - {series: 'mainstay_api_last_contact_timestamp_seconds{instance="plugin"}', values: '0x60'}
    alert_rule_test: [{eval_time: 52m, alertname: MainstayLostTheAPIServer}]
  - interval: 1m
    input_series:
      - {series: 'mainstay_release_condition{release="p",condition="Failing"}', values: 1x60}
    alert_rule_test:
      - eval_time: 52m
        alertname: MainstayReleaseFailing
        exp_alerts:
          - exp_labels: {severity: warning, release: p}
            exp_annotations:
              summary: p needs a person.
              runbook: Run mainstay status, and look up the reason in docs/how-to/troubleshoot.md.
  - interval: 1m
    input_series:
      - {series: 'mainstay_release_condition{release="p",condition="Failing"}', values: 0x45 1x15}
    alert_rule_test: [{eval_time: 52m, alertname: MainstayReleaseFailing}]
  - interval: 1m
    input_series:
      - {series: 'cluster_operator_conditions{name="p",condition="ReleaseAccepted",reason="LoadPayload"}', values: '0x60'}
      - {series: mainstay_build_info, values: 1x60}
    alert_rule_test:
      - eval_time: 52m
        alertname: MainstayReleaseNotAccepted
        exp_alerts:
          - exp_labels: {severity: warning, name: p}
            exp_annotations:
              summary: The request for p is refused, and the earlier release is held.
              runbook: Run mainstay plan for every problem, or mainstay rollback to withdraw the request.
  - interval: 1m
    input_series:
      - {series: 'cluster_operator_conditions{name="p",condition="ReleaseAccepted",reason="Paused"}', values: '0x60'}
      - {series: mainstay_build_info, values: 1x60}
    alert_rule_test: [{eval_time: 52m, alertname: MainstayReleaseNotAccepted}]
  - interval: 1m
    input_series:
      - {series: 'cluster_operator_conditions{name="p",condition="ReleaseAccepted",reason="RolledBack"}', values: _x45 0x15}
      - {series: mainstay_build_info, values: 1x60}
    alert_rule_test:
      - eval_time: 52m
        alertname: MainstayRolledBack
        exp_alerts:
          - exp_labels: {severity: warning, name: p}
            exp_annotations:
              summary: p failed and went back.
              runbook: Read rollbackReason in status.history, then request a fixed release.
  - interval: 1m
    input_series:
      - {series: 'cluster_operator_conditions{name="p",condition="ReleaseAccepted",reason="PayloadLoaded"}', values: 1x60}
      - {series: mainstay_build_info, values: 1x60}
    alert_rule_test: [{eval_time: 52m, alertname: MainstayRolledBack}]
  - interval: 1m
    input_series:
      - {series: 'mainstay_repairs_total{release="p"}', values: 0+2x60}
    alert_rule_test:
      - eval_time: 52m
        alertname: MainstayRepairsOften
        exp_alerts:
          - exp_labels: {severity: warning, release: p}
            exp_annotations:
              summary: Something keeps changing objects of p.
              runbook: The Repaired events name the field manager; stop it, or give it the field with ignoreFields.
  - interval: 1m
    input_series:
      - {series: 'mainstay_repairs_total{release="p"}', values: 0x40 500x20}
    alert_rule_test: [{eval_time: 52m, alertname: MainstayRepairsOften}]
  - interval: 1m
    input_series:
      - {series: 'mainstay_drifted_objects{release="p"}', values: 2x60}
    alert_rule_test:
      - eval_time: 52m
        alertname: MainstayDriftLeftInPlace
        exp_alerts:
          - exp_labels: {severity: info, release: p}
            exp_annotations:
              summary: Objects of p differ from the release.
              runbook: Run mainstay status for the fields; undo them, or set driftPolicy to Repair and unset paused.
  - interval: 1m
    input_series:
      - {series: 'mainstay_drifted_objects{release="p"}', values: '0x60'}
    alert_rule_test: [{eval_time: 52m, alertname: MainstayDriftLeftInPlace}]
  - interval: 1m
    input_series:
      - {series: 'cluster_operator_conditions{name="p",condition="RetrievedUpdates",reason="RemoteFailed"}', values: '0x60'}
      - {series: mainstay_build_info, values: 1x60}
    alert_rule_test:
      - eval_time: 52m
        alertname: MainstayCannotRetrieveUpdates
        exp_alerts:
          - exp_labels: {severity: warning, name: p}
            exp_annotations:
              summary: The channel of p does not answer.
              runbook: Read the RetrievedUpdates condition, and check spec.upstream and --ca-file.
  - interval: 1m
    input_series:
      - {series: 'cluster_operator_conditions{name="p",condition="RetrievedUpdates",reason="NoChannel"}', values: '0x60'}
      - {series: mainstay_build_info, values: 1x60}
    alert_rule_test: [{eval_time: 52m, alertname: MainstayCannotRetrieveUpdates}]
  - interval: 1m
    input_series:
      - {series: 'cluster_version_available_updates{release="p"}', values: 1x60}
    alert_rule_test:
      - eval_time: 52m
        alertname: MainstayUpdateAvailable
        exp_alerts:
          - exp_labels: {severity: info, release: p}
            exp_annotations:
              summary: The channel recommends an update for p.
              runbook: Run mainstay plan --to-latest.
  - interval: 1m
    input_series:
      - {series: 'cluster_version_available_updates{release="p"}', values: '0x60'}
    alert_rule_test: [{eval_time: 52m, alertname: MainstayUpdateAvailable}]
  - interval: 1m
    input_series:
      - {series: 'mainstay_admission_duration_seconds_bucket{hook="pods",le="0.5"}', values: '0x60'}
      - {series: 'mainstay_admission_duration_seconds_bucket{hook="pods",le="2"}', values: 0+9x60}
      - {series: 'mainstay_admission_duration_seconds_bucket{hook="pods",le="+Inf"}', values: 0+9x60}
    alert_rule_test:
      - eval_time: 52m
        alertname: MainstayAdmissionSlow
        exp_alerts:
          - exp_labels: {severity: warning, hook: pods}
            exp_annotations:
              summary: The hook pods is close to its timeout.
              runbook: Check the pods for CPU throttling, and whether their caches are still being listed.
  - interval: 1m
    input_series:
      - {series: 'mainstay_admission_duration_seconds_bucket{hook="pods",le="0.5"}', values: 0+9x60}
      - {series: 'mainstay_admission_duration_seconds_bucket{hook="pods",le="+Inf"}', values: 0+9x60}
    alert_rule_test: [{eval_time: 52m, alertname: MainstayAdmissionSlow}]
  - interval: 1m
    input_series:
      - {series: 'mainstay_subnet_free_addresses{subnet="a"}', values: '0x60'}
      - {series: 'mainstay_subnet_enabled{subnet="a"}', values: 1x60}
    alert_rule_test:
      - eval_time: 52m
        alertname: MainstaySubnetFull
        exp_alerts:
          - exp_labels: {severity: warning, subnet: a}
            exp_annotations:
              summary: Subnet a has no free address.
              runbook: Add a Subnet in that zone to the spreads that use it.
  - interval: 1m
    input_series:
      - {series: 'mainstay_subnet_free_addresses{subnet="a"}', values: '0x60'}
      - {series: 'mainstay_subnet_enabled{subnet="a"}', values: '0x60'}
    alert_rule_test: [{eval_time: 52m, alertname: MainstaySubnetFull}]
  - interval: 1m
    input_series:
      - {series: 'apiserver_admission_webhook_rejection_count{name="pods.mainstay.dev",error_type="calling_webhook_error"}', values: 0+1x60}
    alert_rule_test:
      - eval_time: 52m
        alertname: MainstayWebhookUnreachable
        exp_alerts:
          - exp_labels: {severity: critical, name: pods.mainstay.dev}
            exp_annotations:
              summary: Requests are refused because the API server cannot call pods.mainstay.dev.
              runbook: Check the Service's endpoints and any NetworkPolicy; docs/how-to/unblock-admission.md has the way out.
  - interval: 1m
    input_series:
      - {series: 'apiserver_admission_webhook_rejection_count{name="pods.mainstay.dev",error_type="no_error"}', values: 0+1x60}
    alert_rule_test: [{eval_time: 52m, alertname: MainstayWebhookUnreachable}]
  - interval: 1m
    input_series:
      - {series: 'cluster_operator_conditions{name="p",condition="Ready",reason="NotHealthy"}', values: 0x44 stale}
      - {series: 'cluster_operator_conditions{name="p",condition="Ready",reason="ProgressDeadlineExceeded"}', values: _x45 0x15}
      - {series: mainstay_build_info, values: 1x60}
    alert_rule_test:
      - eval_time: 52m
        alertname: MainstayReleaseNotReady
        exp_alerts:
          - exp_labels: {severity: warning, name: p}
            exp_annotations:
              summary: Objects of p are not healthy.
              runbook: Run mainstay status for the objects, their pods and the cause.
  - interval: 1m
    input_series:
      - {series: 'cluster_operator_conditions{name="p",condition="Ready",reason="Upgrading"}', values: '0x60'}
      - {series: 'cluster_operator_conditions{name="q",condition="Ready",reason="Ready"}', values: 1x60}
      - {series: mainstay_build_info, values: 1x60}
    alert_rule_test: [{eval_time: 52m, alertname: MainstayReleaseNotReady}]
  # It has gone silent.
  - interval: 1m
    input_series:
      - {series: 'mainstay_leader', values: 1x20 stale}
    alert_rule_test:
      - eval_time: 52m
        alertname: MainstayNoLeader
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No replica leads, so nothing is repaired or upgraded.
              runbook: Check that the pods run and are scraped, then read their /readyz and the Lease mainstay.
  # It was never scraped.
  - interval: 1m
    input_series: []
    alert_rule_test:
      - eval_time: 52m
        alertname: MainstayNoLeader
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No replica leads, so nothing is repaired or upgraded.
              runbook: Check that the pods run and are scraped, then read their /readyz and the Lease mainstay.
  - interval: 1m
    input_series:
      - {series: 'mainstay_leader{instance="old"}', values: 1x20 stale}
      - {series: 'mainstay_leader{instance="new"}', values: 0x20 1x40}
      - {series: 'mainstay_leader{instance="standby"}', values: '0x60'}
    alert_rule_test: [{eval_time: 52m, alertname: MainstayNoLeader}]
  - interval: 1m
    input_series:
      - {series: 'cluster_operator_conditions{name="p",condition="ReleaseAccepted",reason="WaitingForWindow"}', values: '0x60'}
      - {series: 'mainstay_build_info', values: 1x60}
    alert_rule_test: [{eval_time: 52m, alertname: MainstayReleaseNotAccepted}]
  - interval: 1m
    input_series:
      - {series: 'cluster_operator_conditions{name="p",condition="Ready",reason="Soaking"}', values: '0x60'}
      - {series: 'mainstay_build_info', values: 1x60}
    alert_rule_test: [{eval_time: 52m, alertname: MainstayReleaseNotReady}]
  # OpenShift's own, twice.
  - interval: 1m
    input_series:
      - {series: 'cluster_operator_conditions{name="version",condition="ReleaseAccepted",reason="LoadPayload"}', values: '0x60'}
    alert_rule_test: [{eval_time: 52m, alertname: MainstayReleaseNotAccepted}]
  - interval: 1m
    input_series:
      - {series: 'cluster_operator_conditions{name="version",condition="RetrievedUpdates",reason="RemoteFailed"}', values: '0x60'}
    alert_rule_test: [{eval_time: 52m, alertname: MainstayCannotRetrieveUpdates}]
  # An automatic update.
  - interval: 1m
    input_series:
      - {series: 'cluster_operator_conditions{name="p",condition="ReleaseAccepted",reason="PayloadLoaded"}', values: 1x60}
      - {series: 'mainstay_last_rollback_timestamp_seconds{release="p"}', values: _x45 2700x15}
    alert_rule_test:
      - eval_time: 52m
        alertname: MainstayRolledBack
        exp_alerts:
          - exp_labels: {severity: warning, name: p}
            exp_annotations:
              summary: p failed and went back.
              runbook: Read rollbackReason in status.history, then request a fixed release.
  # A request in the spec shows both signs, and is one alert.
  - interval: 1m
    input_series:
      - {series: 'cluster_operator_conditions{name="p",condition="ReleaseAccepted",reason="RolledBack"}', values: _x45 0x15}
      - {series: 'mainstay_last_rollback_timestamp_seconds{release="p"}', values: _x45 2700x15}
    alert_rule_test:
      - eval_time: 52m
        alertname: MainstayRolledBack
        exp_alerts:
          - exp_labels: {severity: warning, name: p}
            exp_annotations:
              summary: p failed and went back.
              runbook: Read rollbackReason in status.history, then request a fixed release.
  - interval: 1m
    input_series:
      - {series: 'cluster_operator_conditions{name="p",condition="ReleaseAccepted",reason="PayloadLoaded"}', values: 1x60}
      - {series: 'mainstay_last_rollback_timestamp_seconds{release="p"}', values: -600x60}
    alert_rule_test: [{eval_time: 52m, alertname: MainstayRolledBack}]
  - interval: 1m
    input_series:
      - {series: 'cluster_version{release="p",type="current",version="1.0.0"}', values: 0x51 stale}
      - {series: 'cluster_version{release="p",type="current",version="1.1.0"}', values: _x52 3100x8}
    alert_rule_test:
      - eval_time: 52m
        alertname: MainstayRolloutStarted
        exp_alerts:
          - exp_labels: {severity: info, release: p, version: 1.1.0}
            exp_annotations:
              summary: p has started to roll out 1.1.0.
              runbook: Run mainstay status to follow it.
  - interval: 1m
    input_series:
      - {series: 'cluster_version{release="p",type="current",version="1.1.0"}', values: _x30 1800x30}
      - {series: 'cluster_version{type="current",version="4.20.0"}', values: _x52 3100x8}
    alert_rule_test: [{eval_time: 52m, alertname: MainstayRolloutStarted}]
  - interval: 1m
    input_series:
      - {series: 'cluster_version{release="p",type="completed",version="1.0.0"}', values: 0x51 stale}
      - {series: 'cluster_version{release="p",type="completed",version="1.1.0"}', values: _x52 3100x8}
    alert_rule_test:
      - eval_time: 52m
        alertname: MainstayRolloutCompleted
        exp_alerts:
          - exp_labels: {severity: info, release: p, version: 1.1.0}
            exp_annotations:
              summary: p has completed 1.1.0.
              runbook: Run mainstay status for anything that was kept from pruning.
  - interval: 1m
    input_series:
      - {series: 'cluster_version{release="p",type="completed",version="1.0.0"}', values: '0x60'}
      - {series: 'cluster_version{release="p",type="current",version="1.1.0"}', values: _x52 3100x8}
      - {series: 'cluster_version{type="completed",version="4.20.0"}', values: _x52 3100x8}
    alert_rule_test: [{eval_time: 52m, alertname: MainstayRolloutCompleted}]
  - interval: 1m
    input_series:
      - {series: 'mainstay_next_rollout_timestamp_seconds{release="p",version="1.1.0",reason="Refused"}', values: '0x60'}
      - {series: 'mainstay_next_rollout_timestamp_seconds{release="q",version="1.1.0",reason="RolledBack"}', values: '0x60'}
      - {series: 'mainstay_next_rollout_timestamp_seconds{release="r",version="1.1.0",reason="Window"}', values: '0x60'}
    alert_rule_test:
      - eval_time: 52m
        alertname: MainstayRolloutHeldBack
        exp_alerts:
          - exp_labels: {severity: warning, release: p, version: 1.1.0, reason: Refused}
            exp_annotations:
              summary: p will not take 1.1.0 by itself (Refused).
              runbook: Run mainstay status for the cause; mend or waive it, open a window, or block that version in the channel.
          - exp_labels: {severity: warning, release: q, version: 1.1.0, reason: RolledBack}
            exp_annotations:
              summary: q will not take 1.1.0 by itself (RolledBack).
              runbook: Run mainstay status for the cause; mend or waive it, open a window, or block that version in the channel.
          - exp_labels: {severity: warning, release: r, version: 1.1.0, reason: Window}
            exp_annotations:
              summary: r will not take 1.1.0 by itself (Window).
              runbook: Run mainstay status for the cause; mend or waive it, open a window, or block that version in the channel.
  - interval: 1m
    input_series:
      - {series: 'mainstay_next_rollout_timestamp_seconds{release="p",version="1.1.0",reason="Window"}', values: 90000x60}
      - {series: 'mainstay_next_rollout_timestamp_seconds{release="q",version="1.1.0",reason="Delay"}', values: 90000x60}
      - {series: 'mainstay_next_rollout_timestamp_seconds{release="r",version="1.1.0",reason="Rollout"}', values: '0x60'}
      - {series: 'mainstay_next_rollout_timestamp_seconds{release="s",version="1.1.0",reason="NotAllowed"}', values: '0x60'}
      - {series: 'mainstay_next_rollout_timestamp_seconds{release="t",version="1.1.0",reason="Refused"}', values: _x45 0x15}
    alert_rule_test: [{eval_time: 52m, alertname: MainstayRolloutHeldBack}]
  # 15 days ago; then 15 within a longer delay, and 13.
  - interval: 1m
    input_series:
      - {series: 'mainstay_behind_since_timestamp_seconds{release="p"}', values: -1296000x60}
      - {series: 'mainstay_next_rollout_timestamp_seconds{release="p",version="1.1.0",reason="Window"}', values: 90000x60}
    alert_rule_test:
      - eval_time: 52m
        alertname: MainstayClusterBehind
        exp_alerts:
          - exp_labels: {severity: warning, release: p}
            exp_annotations:
              summary: p has been behind its channel for over 14 days.
              runbook: Run mainstay status for what comes next and what it waits for.
  - interval: 1m
    input_series:
      - {series: 'mainstay_behind_since_timestamp_seconds{release="p"}', values: -1296000x60}
      - {series: 'mainstay_next_rollout_timestamp_seconds{release="p",version="1.1.0",reason="Delay"}', values: 90000x60}
      - {series: 'mainstay_behind_since_timestamp_seconds{release="q"}', values: -1123200x60}
    alert_rule_test: [{eval_time: 52m, alertname: MainstayClusterBehind}]
  - interval: 1m
    input_series:
      - {series: 'cluster_version_available_updates{release="p"}', values: 1x60}
      - {series: 'mainstay_next_rollout_timestamp_seconds{release="p",version="1.1.0",reason="NotAllowed"}', values: '0x60'}
    alert_rule_test:
      - eval_time: 52m
        alertname: MainstayUpdateAvailable
        exp_alerts:
          - exp_labels: {severity: info, release: p}
            exp_annotations:
              summary: The channel recommends an update for p.
              runbook: Run mainstay plan --to-latest.
  - interval: 1m
    input_series:
      - {series: 'cluster_version_available_updates{release="p"}', values: 1x60}
      - {series: 'mainstay_next_rollout_timestamp_seconds{release="p",version="1.1.0",reason="Window"}', values: 90000x60}
    alert_rule_test: [{eval_time: 52m, alertname: MainstayUpdateAvailable}]
