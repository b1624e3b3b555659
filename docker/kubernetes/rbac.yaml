# All that the launcher may do: manage Jobs in its own namespace, and see why their pods wait.
apiVersion: v1
kind: Namespace
metadata: {name: jaxwatch}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: jaxwatch, namespace: jaxwatch}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: launcher, namespace: jaxwatch}
rules:
  - {apiGroups: [batch], resources: [jobs], verbs: [create, list, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: launcher, namespace: jaxwatch}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: launcher}
subjects:
  - {kind: ServiceAccount, name: jaxwatch, namespace: jaxwatch}
