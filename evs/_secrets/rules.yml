# Secrets that are known by their surroundings or by a loose shape, which Kingfisher's own rules
# leave out. In each pattern the group is the secret.
rules:
  - id: evs.authorization-header
    name: The credentials in an Authorization header
    pattern: |-
      (?i)authorization[\\"']{0,4} {0,2}[:=] {0,2}[\\"']{0,4}(?:bearer|basic|token|bot) ([a-z0-9+/_.~-]{16,500}={0,2})
    min_entropy: 3.2
    confidence: medium
    pattern_requirements:
      min_digits: 1
  - id: evs.aws-key-id
    name: An AWS access key id, even without its secret key
    pattern: |-
      \b(A[KS]IA[A-Z2-7]{16})\b
    min_entropy: 3.0
    confidence: medium
  - id: evs.sk-key
    name: A key in the sk- style of model providers and gateways
    pattern: |-
      \b(sk-[A-Za-z0-9_-]{32,300})
    min_entropy: 3.5
    confidence: medium
    pattern_requirements:
      min_digits: 2
