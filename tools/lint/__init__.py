"""./dev lint"""
