# etcd's certificate from cert-manager, for the chart's etcd.tlsSecretName=dm-operator-etcd-tls.
# The names are those of a release called dm-operator in dm-system.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {name: self-signed, namespace: dm-system}
spec: {selfSigned: {}}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: dm-operator-etcd, namespace: dm-system}
spec:
  secretName: dm-operator-etcd-tls
  issuerRef: {name: self-signed}
  # It is its own authority, so a renewal needs every pod restarted.
  isCA: true
  duration: 87600h
  renewBefore: 720h
  commonName: dm-operator-etcd
  usages: [digital signature, key encipherment, cert sign, server auth, client auth]
  ipAddresses: [127.0.0.1]
  dnsNames:
    - localhost
    - dm-operator-etcd-0.dm-operator-etcd.dm-system.svc.cluster.local
    - dm-operator-etcd-1.dm-operator-etcd.dm-system.svc.cluster.local
    - dm-operator-etcd-2.dm-operator-etcd.dm-system.svc.cluster.local
