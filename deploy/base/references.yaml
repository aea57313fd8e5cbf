# Lets a FlowSchema follow its ServiceAccount when an overlay sets a namespace or a prefix.
namespace:
- kind: FlowSchema
  path: spec/rules/subjects/serviceAccount/namespace
nameReference:
- kind: ServiceAccount
  fieldSpecs:
  - kind: FlowSchema
    path: spec/rules/subjects/serviceAccount/name
