"""Models at Amazon Bedrock and Google Vertex AI, which sign in with their clouds' own libraries."""
