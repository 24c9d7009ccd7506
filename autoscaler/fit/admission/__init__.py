"""What the API server does to a new pod: defaults, LimitRanges and ResourceQuotas."""
