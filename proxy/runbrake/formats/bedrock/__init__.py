"""Amazon Bedrock: Converse and ConverseStream, and the errors of all its routes."""
