# What tests/offline/karmada/generated.rs makes policies of. Each rule has merge patches of `spec` that keep it, and
# patches that break it in the newest Karmada. $KEY is a random valid label key, $BAD a random invalid one, and $VALUE
# any JSON. `namespaced` rules hold for those kinds alone.
propagation:
  one form of affinity:
    keeps:
      - placement: {clusterAffinity: {clusterNames: [a, b]}, clusterAffinities: null}
      - placement: {clusterAffinity: {}, clusterAffinities: []}
      - placement: {clusterAffinity: null, clusterAffinities: [{affinityName: a, exclude: [x]}]}
    breaks:
      - placement: {clusterAffinity: {}, clusterAffinities: [{affinityName: a}]}
  field selector's key:
    keeps:
      - placement: {clusterAffinities: null, clusterAffinity: {fieldSelector: &fields {matchExpressions: [{key: zone, operator: In, values: [a]}, {key: provider, operator: NotIn}]}}}
      - placement: {replicaScheduling: {weightPreference: {staticWeightList: [{weight: 2, targetCluster: {fieldSelector: &badKey {matchExpressions: [{key: region, operator: In}, {key: Zone, operator: In}]}}}]}}}
    breaks:
      - placement: {clusterAffinities: null, clusterAffinity: {fieldSelector: *badKey}}
      - placement: {clusterAffinity: null, clusterAffinities: [{affinityName: a}, {affinityName: b, fieldSelector: *badKey}]}
  field selector's operator:
    keeps:
      - placement: {clusterAffinity: null, clusterAffinities: [{affinityName: a, fieldSelector: *fields, labelSelector: &labels {matchLabels: {a: b}, matchExpressions: [{key: $BAD, operator: Near, values: [x]}]}}]}
    breaks:
      - placement: {clusterAffinity: null, clusterAffinities: [{affinityName: a, fieldSelector: &badOperator {matchExpressions: [{key: zone, operator: Exists}]}}]}
      - placement: {clusterAffinities: null, clusterAffinity: {fieldSelector: *badOperator}}
  affinity name is a label key:
    keeps: [placement: {clusterAffinity: null, clusterAffinities: [{affinityName: $KEY}]}]
    breaks: [placement: {clusterAffinity: null, clusterAffinities: [{affinityName: a}, {affinityName: $BAD}]}]
  affinity name's length:
    keeps: [placement: {clusterAffinity: null, clusterAffinities: [{affinityName: a2345678901234567890123456789012}]}]
    breaks: [placement: {clusterAffinity: null, clusterAffinities: [{affinityName: a23456789012345678901234567890123}]}]
  affinity names differ:
    keeps: [placement: {clusterAffinity: null, clusterAffinities: [{affinityName: a}, {affinityName: A}]}]
    breaks: [placement: {clusterAffinity: null, clusterAffinities: [{affinityName: a}, {affinityName: b}, {affinityName: a}]}]
  overflow needs dynamic scheduling:
    keeps:
      - placement: {clusterAffinity: null, clusterAffinities: &overflow [{affinityName: a, clusterNames: [x], overflowAffinities: [{affinityName: b, clusterNames: [z]}]}], replicaScheduling: &aggregated {replicaSchedulingType: null, replicaDivisionPreference: Aggregated}}
      - placement: {clusterAffinity: null, clusterAffinities: *overflow, replicaScheduling: {replicaSchedulingType: Divided, replicaDivisionPreference: null, weightPreference: {dynamicWeight: AvailableReplicas}}}
      - placement: {clusterAffinity: null, clusterAffinities: [{affinityName: a, overflowAffinities: []}]}
    breaks:
      - placement: {clusterAffinity: null, clusterAffinities: *overflow, replicaScheduling: null}
      - placement: {clusterAffinity: null, clusterAffinities: *overflow, replicaScheduling: {replicaSchedulingType: Duplicated, replicaDivisionPreference: Aggregated}}
      - placement: {clusterAffinity: null, clusterAffinities: *overflow, replicaScheduling: {replicaDivisionPreference: Weighted, weightPreference: null}}
  overflow needs a term that selects:
    keeps:
      - placement: {clusterAffinity: null, replicaScheduling: *aggregated, clusterAffinities: [{affinityName: a, labelSelector: {}, overflowAffinities: [{affinityName: b}]}]}
      - placement: {clusterAffinity: null, replicaScheduling: *aggregated, clusterAffinities: [{affinityName: a, fieldSelector: {}, overflowAffinities: [{affinityName: b}]}]}
      - placement: {clusterAffinity: null, replicaScheduling: *aggregated, clusterAffinities: [{affinityName: a, exclude: [x], overflowAffinities: [{affinityName: b}]}]}
    breaks:
      - placement: {clusterAffinity: null, replicaScheduling: *aggregated, clusterAffinities: [{affinityName: a, clusterNames: [], overflowAffinities: [{affinityName: b}]}]}
  overflow name is a label key:
    keeps: [placement: {clusterAffinity: null, replicaScheduling: *aggregated, clusterAffinities: [{affinityName: a, exclude: [x], overflowAffinities: [{affinityName: $KEY}]}]}]
    breaks: [placement: {clusterAffinity: null, replicaScheduling: *aggregated, clusterAffinities: [{affinityName: a, exclude: [x], overflowAffinities: [{affinityName: $BAD}]}]}]
  overflow names differ:
    keeps:
      - placement: {clusterAffinity: null, replicaScheduling: *aggregated, clusterAffinities: [{affinityName: a, exclude: [x], overflowAffinities: [{affinityName: b}]}, {affinityName: b}]}
    breaks:
      - placement: {clusterAffinity: null, replicaScheduling: *aggregated, clusterAffinities: [{affinityName: a, exclude: [x], overflowAffinities: [{affinityName: a}]}]}
      - placement: {clusterAffinity: null, replicaScheduling: *aggregated, clusterAffinities: [{affinityName: a, exclude: [x], overflowAffinities: [{affinityName: b}, {affinityName: b}]}]}
  overflow's field selector:
    keeps: [placement: {clusterAffinity: null, replicaScheduling: *aggregated, clusterAffinities: [{affinityName: a, exclude: [x], overflowAffinities: [{affinityName: b, fieldSelector: *fields}]}]}]
    breaks: [placement: {clusterAffinity: null, replicaScheduling: *aggregated, clusterAffinities: [{affinityName: a, exclude: [x], overflowAffinities: [{affinityName: b, fieldSelector: *badKey}]}]}]
  spread by field or label:
    keeps:
      - placement: {spreadConstraints: [{spreadByLabel: $BAD}, {spreadByLabel: a}, {spreadByLabel: a}]}
      - placement: {spreadConstraints: [{spreadByField: "", spreadByLabel: a}, {}]}
    breaks: [placement: {spreadConstraints: [{spreadByField: cluster, spreadByLabel: a}]}]
  groups are not negative:
    keeps: [placement: {spreadConstraints: [{minGroups: 0, maxGroups: 0}]}]
    breaks: [placement: {spreadConstraints: [{minGroups: -1}]}, placement: {spreadConstraints: [{maxGroups: -1}]}]
  groups are in order:
    keeps: [placement: {spreadConstraints: [{minGroups: 3, maxGroups: 3}]}, placement: {spreadConstraints: [{minGroups: 3}]}]
    breaks: [placement: {spreadConstraints: [{minGroups: 3, maxGroups: 2}]}]
  spread fields differ:
    keeps: [placement: {spreadConstraints: [{spreadByField: region}, {spreadByField: zone}, {spreadByField: provider}, {}]}]
    breaks:
      - placement: {spreadConstraints: [{spreadByField: cluster}, {}]}
      - placement: {spreadConstraints: [{spreadByField: zone}, {}, {spreadByField: zone}]}
  spreading includes clusters:
    keeps: [placement: {spreadConstraints: [{spreadByField: zone}, {spreadByField: cluster}]}]
    breaks: [placement: {spreadConstraints: [{spreadByField: zone}, {spreadByLabel: cluster}]}]
  workloads group by a label key:
    keeps: [placement: {workloadAffinity: {affinity: {groupByLabelKey: $KEY}}}, placement: {workloadAffinity: {antiAffinity: {groupByLabelKey: $KEY}}}]
    breaks: [placement: {workloadAffinity: {affinity: {groupByLabelKey: $BAD}}}, placement: {workloadAffinity: {antiAffinity: {}}}]
  workload keys differ:
    keeps: [placement: {workloadAffinity: {affinity: {groupByLabelKey: a}, antiAffinity: {groupByLabelKey: b}}}]
    breaks: [placement: {workloadAffinity: {affinity: {groupByLabelKey: a}, antiAffinity: {groupByLabelKey: a}}}]
  toleration's operator:
    keeps:
      - placement: {clusterTolerations: [{operator: Exists}, {key: a, operator: lt, value: "1"}]}
      - placement: {clusterTolerations: [{key: cluster.karmada.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 0}]}
      - placement: {clusterTolerations: [{key: cluster.karmada.io/unreachable, operator: Exists, effect: NoExecute, value: a}, {key: cluster.karmada.io/not-ready, operator: Equal, effect: NoExecute}]}
      - placement: {clusterTolerations: [{key: cluster.karmada.io/unreachable, operator: Exists, effect: NoExecute}, {key: cluster.karmada.io/not-ready, operator: Exists}]}
    breaks: [placement: {clusterTolerations: [{key: a, operator: Lt, value: "1"}]}, placement: {clusterTolerations: [{}, {operator: Gt}]}]
  weights are positive:
    keeps: [placement: {replicaScheduling: {weightPreference: {staticWeightList: [{weight: 1, targetCluster: {clusterNames: [a]}}, {weight: 9}]}}}]
    breaks: [placement: {replicaScheduling: {weightPreference: {staticWeightList: [{weight: 0, targetCluster: {}}]}}}]
  failover propagates dependencies:
    keeps:
      - {propagateDeps: true, failover: {application: {}}}
      - {propagateDeps: false, failover: {application: null, cluster: {purgeMode: Directly}}}
      - {propagateDeps: false, failover: {application: {decisionConditions: {}}}, resourceSelectors: [{apiVersion: multicluster.x-k8s.io/v1alpha1, kind: ServiceImport, name: a}]}
    breaks:
      - {propagateDeps: null, failover: {application: {decisionConditions: {}}}}
      - {propagateDeps: false, failover: {application: {}}, resourceSelectors: [{apiVersion: multicluster.x-k8s.io/v1, kind: ServiceImport, name: a}]}
  failover's toleration is not negative:
    keeps: [{propagateDeps: true, failover: {application: {decisionConditions: {tolerationSeconds: 0}}}}]
    breaks: [{propagateDeps: true, failover: {application: {decisionConditions: {tolerationSeconds: -1}}}}]
  grace is positive:
    keeps: [{propagateDeps: true, failover: {application: {purgeMode: null, gracePeriodSeconds: 1}}}]
    breaks:
      - {propagateDeps: true, failover: {application: {purgeMode: null, gracePeriodSeconds: 0}}}
      - {propagateDeps: true, failover: {application: {purgeMode: Graciously, gracePeriodSeconds: -5}}}
  grace goes with a graceful purge:
    keeps:
      - {propagateDeps: true, failover: {application: {purgeMode: Graciously, gracePeriodSeconds: 30}}}
      - {propagateDeps: true, failover: {application: {purgeMode: Graciously, gracePeriodSeconds: null}}}
      - {propagateDeps: true, failover: {application: {purgeMode: Gracefully, gracePeriodSeconds: null}}}
      - {propagateDeps: true, failover: {application: {purgeMode: Immediately, gracePeriodSeconds: null}}}
      - {propagateDeps: true, failover: {application: {purgeMode: Directly, gracePeriodSeconds: null}}}
    breaks:
      - {propagateDeps: true, failover: {application: {purgeMode: Never, gracePeriodSeconds: 30}}}
      - {propagateDeps: true, failover: {application: {purgeMode: Immediately, gracePeriodSeconds: 30}}}
  application's alias is a label key:
    keeps: [{propagateDeps: true, failover: {application: {statePreservation: &state {rules: [{aliasLabelName: $KEY, jsonPath: "{.a}"}]}}}}]
    breaks: [{propagateDeps: true, failover: {application: {statePreservation: &badState {rules: [{aliasLabelName: $BAD, jsonPath: "{.a}"}]}}}}]
  cluster's alias is a label key:
    keeps: [failover: {cluster: {statePreservation: *state}}]
    breaks: [failover: {cluster: {statePreservation: *badState}}]
  selectors stay in the namespace:
    namespaced: true
    keeps: [resourceSelectors: &own [{apiVersion: v1, kind: Secret, name: a, namespace: shop}, {apiVersion: v1, kind: Service, name: b, namespace: ""}]]
    breaks: [resourceSelectors: &foreign [{apiVersion: v1, kind: Secret, name: a}, {apiVersion: v1, kind: Secret, name: b, namespace: other}]]
  there are selectors:
    keeps: [resourceSelectors: [{name: a}]]
    breaks: [resourceSelectors: [], resourceSelectors: null]
  preemption needs names:
    keeps:
      - {preemption: Always, resourceSelectors: [{apiVersion: v1, kind: Secret, name: a}]}
      - {preemption: Never, resourceSelectors: [{apiVersion: v1, kind: Secret, labelSelector: *labels}]}
    breaks: [{preemption: Always, resourceSelectors: [{apiVersion: v1, kind: Secret, name: a}, {apiVersion: v1, kind: Secret}]}]
  one form of suspension:
    keeps:
      - suspension: {dispatching: true, dispatchingOnClusters: {clusterNames: []}}
      - suspension: {dispatching: false, dispatchingOnClusters: {clusterNames: [a]}}
    breaks: [suspension: {dispatching: true, dispatchingOnClusters: {clusterNames: [a]}}]
  choices are known:
    keeps:
      - {conflictResolution: Overwrite, activationPreference: Lazy, association: true, preserveResourcesOnDeletion: false, dependentOverrides: [a]}
      - {conflictResolution: "", activationPreference: "", preemption: ""}
      - schedulePriority: {priorityClassSource: KubePriorityClass, priorityClassName: a}
    breaks:
      - conflictResolution: overwrite
      - schedulePriority: {priorityClassSource: PodPriorityClass, priorityClassName: a}
      - failover: {cluster: {purgeMode: Never}}
      - placement: {spreadConstraints: [{spreadByField: rack}, {}]}
  numbers fit:
    keeps: [priority: 2147483647, priority: -2147483648]
    breaks: [priority: 2147483648, priority: 1.5]

override:
  rules or a target:
    keeps:
      - {targetCluster: {clusterNames: [a]}, overrideRules: null}
      - {targetCluster: null, overrideRules: &rules [{targetCluster: {labelSelector: *labels}, overriders: {argsOverrider: &arguments [{containerName: a, operator: add, value: [b]}]}}]}
    breaks: [{targetCluster: {}, overrideRules: *rules}, {targetCluster: {exclude: [a]}, overrideRules: []}]
  rules or overriders:
    keeps:
      - {overrideRules: null, overriders: {labelsOverrider: [{operator: add, value: {$BAD: a}}], plaintext: [{path: a, operator: remove, value: $VALUE}]}}
      - {overrideRules: *rules, overriders: {plaintext: [], fieldOverrider: [{fieldPath: a}]}}
    breaks:
      - {overrideRules: *rules, overriders: {plaintext: [{path: /a, operator: remove}]}}
      - {overrideRules: *rules, overriders: {imageOverrider: [{component: Tag, operator: remove}]}}
      - {overrideRules: *rules, overriders: {commandOverrider: *arguments}}
      - {overrideRules: *rules, overriders: {argsOverrider: *arguments}}
      - {overrideRules: *rules, overriders: {labelsOverrider: [{operator: add, value: {a: b}}]}}
      - {overrideRules: *rules, overriders: {annotationsOverrider: [{operator: add, value: {a: b}}]}}
      - {overrideRules: [], overriders: {argsOverrider: *arguments}}
  target's field selector:
    keeps: [{overrideRules: null, targetCluster: {fieldSelector: *fields}}]
    breaks: [{overrideRules: null, targetCluster: {fieldSelector: *badKey}}, {overrideRules: null, targetCluster: {fieldSelector: *badOperator}}]
  rule's field selector:
    keeps: [overrideRules: [{targetCluster: {fieldSelector: *fields}, overriders: {}}]]
    breaks: [overrideRules: [{overriders: {}}, {targetCluster: {fieldSelector: *badOperator}, overriders: {}}]]
  label keys:
    keeps:
      - overrideRules: [overriders: {labelsOverrider: [{operator: add, value: {$KEY: a}}]}]
      - overrideRules: [overriders: {labelsOverrider: [{operator: remove, value: {}}]}]
    breaks:
      - overrideRules: [overriders: {labelsOverrider: [{operator: remove, value: {a: b, $BAD: a}}]}]
      - overrideRules: [overriders: {labelsOverrider: [{operator: add, value: {Example.com/a: b}}]}]
  label values:
    keeps: [overrideRules: [overriders: {labelsOverrider: [{operator: replace, value: {a: "", b: A_b.c-1}}]}]]
    breaks:
      - overrideRules: [overriders: {labelsOverrider: [{operator: replace, value: {a: $BAD}}]}]
      - overrideRules: [overriders: {labelsOverrider: [{operator: replace, value: {a: a/b}}]}]
  annotation keys:
    keeps: [overrideRules: [overriders: {annotationsOverrider: [{operator: add, value: {$KEY: $BAD, Example.com/a: b}}]}]]
    breaks: [overrideRules: [overriders: {annotationsOverrider: [{operator: add, value: {$BAD: a}}]}]]
  annotations' size:
    rare: true
    keeps: [overrideRules: [overriders: {annotationsOverrider: [{operator: add, value: {a: $256KiB-1}}]}]]
    breaks: [overrideRules: [overriders: {annotationsOverrider: [{operator: add, value: {ab: $256KiB-1}}]}]]
  image's path:
    keeps:
      - overrideRules: [overriders: {imageOverrider: [{component: Registry, operator: replace, value: a, predicate: {path: /spec/a~2}}]}]
      - overrideRules: [overriders: {imageOverrider: [{component: Repository, operator: add, predicate: {path: ""}}]}]
    breaks: [overrideRules: [overriders: {imageOverrider: [{component: Tag, operator: add, value: a, predicate: {path: spec/a}}]}]]
  json or yaml:
    keeps: [overrideRules: [overriders: {fieldOverrider: [{fieldPath: /a, json: &patches [{subPath: /b, operator: add, value: $VALUE}], yaml: []}]}]]
    breaks: [overrideRules: [overriders: {fieldOverrider: [{fieldPath: /a, json: *patches, yaml: *patches}]}]]
  a field overrider does something:
    keeps: [overrideRules: [overriders: {fieldOverrider: [{fieldPath: /a, yaml: *patches}]}]]
    breaks: [overrideRules: [overriders: {fieldOverrider: [{fieldPath: /a}]}], overrideRules: [overriders: {fieldOverrider: [{fieldPath: /a, json: []}]}]]
  field's path:
    keeps: [overrideRules: [overriders: {fieldOverrider: [{fieldPath: "", json: *patches}]}]]
    breaks: [overrideRules: [overriders: {fieldOverrider: [{fieldPath: data/a, json: *patches}]}]]
  patch's path:
    keeps: [overrideRules: [overriders: {fieldOverrider: [{fieldPath: /a, yaml: [{subPath: "", operator: remove}]}]}]]
    breaks:
      - overrideRules: [overriders: {fieldOverrider: [{fieldPath: /a, yaml: [{subPath: b, operator: remove}]}]}]
      - overrideRules: [overriders: {fieldOverrider: [{fieldPath: /a, json: [{subPath: "#/b", operator: remove}]}]}]
  adding needs a value:
    keeps: [overrideRules: [overriders: {fieldOverrider: [{fieldPath: /a, json: [{subPath: /b, operator: replace, value: $VALUE}]}]}]]
    breaks:
      - overrideRules: [overriders: {fieldOverrider: [{fieldPath: /a, json: [{subPath: /b, operator: replace}]}]}]
      - overrideRules: [overriders: {fieldOverrider: [{fieldPath: /a, yaml: [{subPath: /b, operator: add, value: null}]}]}]
  removing takes no value:
    keeps: [overrideRules: [overriders: {fieldOverrider: [{fieldPath: /a, json: [{subPath: /b, operator: remove, value: null}]}]}]]
    breaks:
      - overrideRules: [overriders: {fieldOverrider: [{fieldPath: /a, json: [{subPath: /b, operator: remove, value: $VALUE}]}]}]
      - overrideRules: [overriders: {fieldOverrider: [{fieldPath: /a, yaml: [{subPath: /b, operator: remove, value: $VALUE}]}]}]
  selectors stay in the namespace:
    namespaced: true
    keeps: [resourceSelectors: *own, resourceSelectors: null]
    breaks: [resourceSelectors: *foreign]
  choices are known:
    keeps: [overrideRules: [overriders: {plaintext: [{path: /a, operator: replace, value: $VALUE}], commandOverrider: [{containerName: a, operator: remove}]}]]
    breaks:
      - overrideRules: [overriders: {commandOverrider: [{containerName: a, operator: replace}]}]
      - overrideRules: [overriders: {imageOverrider: [{component: tag, operator: add}]}]
