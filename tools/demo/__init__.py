"""./dev demo"""
