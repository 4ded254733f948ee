"""The report's page and its charts. Each task supplies its own section."""
