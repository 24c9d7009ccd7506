"""Sharing room among teams, before the policy shares it among a team's jobs. Start at `accounts`."""
