{{- /* One check in each validation: the API server's budget allows an expression no more than two. */}}
{{- define "dm.secretCheck" -}}
{{- $path := index . 1 -}}
- expression: >-
    !variables.{{ first . }}Changed || !variables.{{ first . }}.?{{ $path }}.hasValue() ||
    authorizer.group('').resource('secrets').namespace(request.namespace)
    .name(variables.{{ first . }}.?{{ $path }}.value()).check('get').allowed()
  messageExpression: >-
    'this resource would send the Secret ' + variables.{{ first . }}.?{{ $path }}.value() +
    ' to a server, and ' + request.userInfo.username + ' may not get that Secret. ' +
    'Grant get on it, or have someone who may get it apply the resource.'
  reason: Forbidden
{{- end }}

{{- if .Values.secretPolicy.enabled }}
{{- $name := printf "%s.%s" (include "dm.name" .) .Release.Namespace }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "dm.labels" (list . "") | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [dm-operator.dev]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [dmsources, dmtasks]
  variables:
    - name: spec
      expression: dyn(object).spec
    - name: old
      expression: "oldObject == null ? dyn({}) : dyn(oldObject).spec"
    # A task's target, or the whole spec of a source.
    - name: server
      expression: variables.spec.?target.orValue(variables.spec)
    - name: serverChanged
      expression: >-
        ['host', 'port', 'passwordSecretRef', 'tls', 'admin'].exists(field,
        variables.server[?field] != variables.old.?target.orValue(variables.old)[?field])
    - name: dm
      expression: variables.spec.?engine.?tidbDM.orValue({})
    - name: dmChanged
      expression: >-
        has(variables.dm.url) && (variables.serverChanged ||
        variables.dm != variables.old.?engine.?tidbDM.orValue({}) ||
        variables.spec.sources.map(s, s.name) != variables.old.sources.map(s, s.name))
  validations:
    {{- range list "passwordSecretRef.?name" "tls.?secretName" "admin.?passwordSecretRef.?name" }}
    {{- include "dm.secretCheck" (list "server" .) | nindent 4 }}
    {{- end }}
    - expression: >-
        !variables.dmChanged ||
        authorizer.group('').resource('secrets').namespace(request.namespace).check('get').allowed()
      messageExpression: >-
        'a task on TiDB DM sends the Secrets of its DMSources to its url, whichever they are, so ' +
        request.userInfo.username + ' must be allowed to get every Secret in the namespace.'
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: cutovers.{{ $name }}
  labels:
    {{- include "dm.labels" (list . "") | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [dm-operator.dev]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [dmcutovers]
  validations:
    # Whoever is on call may move a cutover that someone else has written.
    - expression: >-
        (oldObject != null && ['accounts', 'freeze', 'objects', 'service'].all(field,
        dyn(object).spec[?field] == dyn(oldObject).spec[?field])) ||
        authorizer.group('').resource('secrets').namespace(request.namespace).check('get').allowed()
      messageExpression: >-
        'a cutover acts with the admin accounts of its task, whichever they are, so ' +
        request.userInfo.username + ' must be allowed to get every Secret in the namespace.'
      reason: Forbidden
{{- range list $name (print "cutovers." $name) }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ . }}
  labels:
    {{- include "dm.labels" (list $ "") | nindent 4 }}
spec:
  policyName: {{ . }}
  validationActions: [Deny]
{{- end }}
{{- end }}
