"""Makes a parser or model from an untrusted file safe to run. docs/architecture.md has the design."""
